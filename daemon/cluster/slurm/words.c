#include "cluster/slurm/words.h"

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"

/* Any other state, such as SUSPENDED, may still have processes, and counts as pending. */
static const struct {
    const char *name;
    enum slurm_state state;
    const char *ending;
} states[] = {
    {"RUNNING", SLURM_RUNNING, NULL},
    {"COMPLETING", SLURM_ENDING, NULL},
    {"STAGE_OUT", SLURM_ENDING, NULL},
    {"COMPLETED", SLURM_GONE, "ended"},
    {"CANCELLED", SLURM_GONE, "was cancelled"},
    {"FAILED", SLURM_GONE, "failed"},
    {"TIMEOUT", SLURM_GONE, "ran out of time"},
    {"NODE_FAIL", SLURM_GONE, "lost its node"},
    {"BOOT_FAIL", SLURM_GONE, "had a node that did not boot"},
    {"PREEMPTED", SLURM_GONE, "had to make way for another job"},
    {"DEADLINE", SLURM_GONE, "missed its deadline"},
    {"OUT_OF_MEMORY", SLURM_GONE, "ran out of memory"},
};

/* By prefix; the first that matches counts. */
static const char *const reasons[][2] = {
    {"Resources", "it is next in line, and waits for nodes to come free"},
    {"Priority", "other jobs are ahead of it"},
    {"PartitionNodeLimit", "it asks for more nodes than its partition has or allows"},
    {"PartitionTimeLimit", "it asks for more time than its partition allows"},
    {"PartitionConfig", "it asks for more than any node of its partition has"},
    {"PartitionDown", "its partition is down"},
    {"PartitionInactive", "its partition takes no jobs"},
    {"BadConstraints", "no node meets its constraints"},
    {"ReqNodeNotAvail", "nodes that it needs are down, drained or reserved"},
    {"NodeDown", "a node that it needs is down"},
    {"Nodes required", "nodes that it needs are down, drained or reserved"},
    {"Reservation", "its reservation has not begun"},
    {"BeginTime", "its start time has not come"},
    {"DependencyNever", "a job that it depends on can no longer succeed"},
    {"Dependency", "it depends on another job"},
    {"JobHeldAdmin", "an administrator holds it"},
    {"JobHeldUser", "it is held until you run scontrol release"},
    {"Licenses", "it waits for a licence"},
    {"InvalidAccount", "its account is not valid"},
    {"InvalidQOS", "its quality of service is not valid"},
    {"QOS", "it would pass a limit of its quality of service"},
    {"Assoc", "it would pass a limit of your account"},
};

static struct span take_field(struct span *rest, char separator)
{
    const char *end = rest->size ? memchr(rest->data, separator, rest->size) : NULL;
    const struct span field = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    const size_t taken = field.size + (end != NULL);
    *rest = (struct span){rest->data + taken, rest->size - taken};
    return field;
}

/* [DAYS-][HOURS:]MINUTES:SECONDS */
static uint64_t read_time(struct span text)
{
    if (span_equal(text, span_of("UNLIMITED")))
        return UINT64_MAX;
    int64_t days = 0;
    if (text.size && memchr(text.data, '-', text.size) &&
        (!text_to_integer(take_field(&text, '-'), &days) || days < 0 || days > 36500))
        return 0;
    uint64_t seconds = 0;
    for (unsigned parts = 0; text.size; parts++) {
        int64_t part;
        if (parts == 3 || !text_to_integer(take_field(&text, ':'), &part) || part < 0 || part > 60)
            return 0;
        seconds = seconds * 60 + (uint64_t)part;
    }
    return (seconds + (uint64_t)days * 86400) * SECOND;
}

bool words_read_row(struct span line, struct slurm_row *row)
{
    *row = (struct slurm_row){.job = take_field(&line, '|'), .state = SLURM_PENDING};
    const struct span state = take_field(&line, '|');
    row->time_left = read_time(take_field(&line, '|'));
    row->name = take_field(&line, '|');
    row->reason = span_equal(line, span_of("None")) ? span_of("") : line;
    for (size_t i = 0; i < COUNT_OF(states); i++) {
        if (span_equal(state, span_of(states[i].name))) {
            row->state = states[i].state;
            row->ending = states[i].ending;
        }
    }
    return row->job.size && state.size && row->name.size;
}

void words_reason(const char *reason, struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        if (text_starts_with(reason, reasons[i][0])) {
            buffer_printf(out, "%s (%s)", reasons[i][1], reason);
            return;
        }
    }
    buffer_append_text(out, *reason ? reason : "Slurm has not looked at it yet");
}

char *words_complaint(struct span text)
{
    static const char marker[] = "error: ";
    struct buffer out = {0};
    for (struct span line; text_next_item(&text, &line);) {
        const char *found = memmem(line.data, line.size, marker, sizeof marker - 1);
        if (found) {
            const size_t skipped = (size_t)(found - line.data) + sizeof marker - 1;
            line = (struct span){line.data + skipped, line.size - skipped};
        }
        if (out.size)
            buffer_append_text(&out, "; ");
        text_escape(&out, line.data, line.size);
    }
    char *complaint = mem_text(buffer_text(&out));
    buffer_fini(&out);
    return complaint;
}

static bool has_prefix(ProtobufCBinaryData argument, const char *prefix)
{
    return argument.len >= strlen(prefix) && memcmp(argument.data, prefix, strlen(prefix)) == 0;
}

uint32_t words_node_count(const ProtobufCBinaryData *arguments, size_t count)
{
    int64_t nodes = 0;
    for (size_t i = 0; i < count; i++) {
        size_t at = has_prefix(arguments[i], "--nodes=")  ? 8
                    : has_prefix(arguments[i], "--nodes") ? 7
                    : has_prefix(arguments[i], "-N")      ? 2
                                                          : 0;
        if (!at)
            continue;
        if (at == arguments[i].len && i + 1 < count) {
            at = 0;
            i++;
        }
        struct span range = {(const char *)arguments[i].data + at, arguments[i].len - at};
        while (range.size)
            (void)text_to_integer(take_field(&range, '-'), &nodes);
    }
    return (uint32_t)MIN(MAX(nodes, 0), UINT32_MAX);
}

bool words_choose_cpus(const ProtobufCBinaryData *arguments, size_t count)
{
    static const char *const options[] = {"-c",       "-n",        "--cpus-per-",
                                          "--ntasks", "--mincpus", "--exclusive"};
    for (size_t i = 0; i < count; i++) {
        for (size_t option = 0; option < COUNT_OF(options); option++) {
            if (has_prefix(arguments[i], options[option]))
                return true;
        }
    }
    return false;
}

static const struct {
    const char *option, *letter, *variable, *why;
} unfit[] = {
    {"--array", "-a", "SBATCH_ARRAY_INX=", "--max-nodes says how many allocations to have"},
    {"--clusters", "-M",
     "SBATCH_CLUSTERS=", "set SLURM_CLUSTERS, which squeue and scancel follow too"},
    {"--wait", "-W", "SBATCH_WAIT=", "the daemon follows its allocations by itself"},
    {"--wrap", NULL, NULL, "an allocation runs Taskloom's agent"},
    {"--test-only", NULL, NULL, "it makes no allocation"},
};

bool words_variable_is_unfit(const char *entry)
{
    for (size_t i = 0; i < COUNT_OF(unfit); i++) {
        if (unfit[i].variable && text_starts_with(entry, unfit[i].variable))
            return true;
    }
    return false;
}

bool words_check_arguments(const ProtobufCBinaryData *arguments, size_t count, struct error *error)
{
    bool may_be_value = false;
    for (size_t i = 0; i < count; i++) {
        struct span value = {(const char *)arguments[i].data, arguments[i].len};
        if (value.size && memchr(value.data, 0, value.size))
            return error_set(error, ERROR_INVALID,
                             "an argument for sbatch cannot hold a zero byte");
        const bool is_long = has_prefix(arguments[i], "--");
        const bool is_option = has_prefix(arguments[i], "-") && value.size > 1U + is_long;
        if (!is_option && !may_be_value)
            return error_set(error, ERROR_INVALID,
                             "sbatch would take argument %zu for a script; a queue takes only "
                             "options, such as --partition=NAME",
                             i + 1);
        if (!is_option) {
            may_be_value = false;
            continue;
        }
        const struct span name = take_field(&value, '=');
        may_be_value = is_long ? name.size == arguments[i].len : arguments[i].len == 2;
        for (size_t j = 0; j < COUNT_OF(unfit); j++) {
            if (span_equal(name, span_of(unfit[j].option)) ||
                (unfit[j].letter && has_prefix(arguments[i], unfit[j].letter)))
                return error_set(error, ERROR_INVALID, "a queue cannot use sbatch's %s: %s",
                                 unfit[j].option, unfit[j].why);
        }
    }
    return true;
}
