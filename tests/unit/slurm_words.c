/* Reading what Slurm prints, and what users give to sbatch. */
#include "base/clock.h"
#include "base/macros.h"
#include "cluster/slurm/words.h"
#include "support/suite.h"

#include <stdlib.h>

static struct slurm_row row_of(const char *line)
{
    struct slurm_row row;
    ck_assert(words_read_row(span_of(line), &row));
    return row;
}

START_TEST(reads_states_and_time_left)
{
    struct slurm_row row = row_of("71|RUNNING|1-02:03:04|taskloom-1|None");
    ck_assert(row.state == SLURM_RUNNING && !row.reason.size && span_equal(row.job, span_of("71")));
    ck_assert_uint_eq(row.time_left, (86400 + 7384) * SECOND);
    ck_assert_uint_eq(row_of("1|RUNNING|0:59|n|").time_left, 59 * SECOND);
    ck_assert_uint_eq(row_of("1|RUNNING|UNLIMITED|n|").time_left, UINT64_MAX);
    ck_assert_uint_eq(row_of("1|RUNNING|INVALID|n|").time_left, 0);
    ck_assert_str_eq(row_of("1|TIMEOUT|0:00|n|TimeLimit").ending, "ran out of time");
    ck_assert(!words_read_row(span_of("CLUSTER: other"), &row));
}
END_TEST

START_TEST(a_job_that_may_have_processes_is_never_taken_for_gone)
{
    ck_assert(row_of("1|COMPLETING|0:00|n|None").state == SLURM_ENDING);
    ck_assert(row_of("1|SUSPENDED|5:00|n|None").state == SLURM_PENDING);
    ck_assert(row_of("1|SOMETHING_NEW|5:00|n|None").state == SLURM_PENDING);
}
END_TEST

START_TEST(reasons_and_complaints_are_put_plainly)
{
    struct buffer out = {0};
    words_reason("QOSMaxJobsPerUserLimit", &out);
    assert_contains(out.data, "limit of its quality of service (QOSMaxJobsPerUserLimit)");
    buffer_clear(&out);
    words_reason("Unheard", &out);
    ck_assert_str_eq(out.data, "Unheard");
    buffer_fini(&out);
    char *complaint = words_complaint(span_of("sbatch: error: one\n\nsbatch: error: two\033\n"));
    ck_assert_str_eq(complaint, "one; two\\x1b");
    free(complaint);
}
END_TEST

static uint32_t nodes_in(const char *first, const char *second)
{
    const ProtobufCBinaryData arguments[] = {{strlen(first), unconst(first)},
                                             {strlen(second), unconst(second)}};
    return words_node_count(arguments, 2);
}

START_TEST(finds_the_number_of_nodes_in_every_spelling)
{
    ck_assert_uint_eq(nodes_in("-N", "3"), 3);
    ck_assert_uint_eq(nodes_in("-N4", "-c2"), 4);
    ck_assert_uint_eq(nodes_in("--nodes", "2-8"), 8);
    ck_assert_uint_eq(nodes_in("-N9", "--nodes=5"), 5);
    ck_assert_uint_eq(nodes_in("--nodelist=n1", "-N"), 0);
}
END_TEST

SUITE(reads_states_and_time_left, a_job_that_may_have_processes_is_never_taken_for_gone,
      reasons_and_complaints_are_put_plainly, finds_the_number_of_nodes_in_every_spelling)
