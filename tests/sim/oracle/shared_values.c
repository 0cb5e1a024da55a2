/* Values that pass between clients and jobs: each that is read was written, and each that is sent
 * on the channel arrives once. */
#include "oracle/oracle.h"
#include "world.h"

struct shared_value {
    struct list link;
    const void *source; /* the job whose output it is, or the name of the variable or channel */
    uint64_t value;
    uint32_t offers, receipts, doubtful_receipts;
    bool taken;
};

static const char variable[] = SHARED_VARIABLE, channel[] = CHANNEL;
static struct list values;
static uint32_t unseen_receipts;

void values_begin(void)
{
    list_init(&values);
    unseen_receipts = 0;
}

static struct shared_value *entry_of(const void *source, uint64_t value)
{
    list_each (&values, entry, struct shared_value, link)
        if (entry->source == source && entry->value == value)
            return entry;
    struct shared_value *entry = world_new(struct shared_value);
    *entry = (struct shared_value){.source = source, .value = value};
    list_push_back(&values, &entry->link);
    return entry;
}

void values_note_variable(uint64_t value)
{
    entry_of(variable, value)->offers++;
}

void values_note_output(const struct sim_job *job, uint64_t value)
{
    entry_of(job, value)->offers++;
}

void values_note_offer(uint64_t value)
{
    entry_of(channel, value)->offers++;
}

void values_note_taken(uint64_t value)
{
    entry_of(channel, value)->taken = true;
}

void values_note_popped(uint64_t value)
{
    entry_of(channel, value)->receipts++;
}

void values_note_unseen_receipt(void)
{
    unseen_receipts++;
}

static void count_witness(const struct sim_execution *execution)
{
    const struct node *node = execution->node;
    const void *source = node->input ? channel : node->source ? (void *)node->source : variable;
    struct shared_value *entry = entry_of(source, execution->value);
    require(entry->offers, "job %" PRIu64 " %s read %" PRIu64 ", which nobody wrote", node->job->id,
            execution->instance->path, execution->value);
    *(execution->doubtful ? &entry->doubtful_receipts : &entry->receipts) += 1;
}

void values_check(void)
{
    for (struct sim_job *job = scenario.jobs; job < scenario.jobs + scenario.job_count; job++)
        list_each (&job->executions, execution, struct sim_execution, link)
            if (execution->node->kind == NODE_WITNESS)
                count_witness(execution);
    uint32_t missing = 0;
    list_each (&values, entry, struct shared_value, link) {
        if (entry->source != channel)
            continue;
        require(entry->receipts <= entry->offers,
                "the channel's value %" PRIu64 " was received %" PRIu32 " times", entry->value,
                entry->receipts);
        missing += entry->taken && entry->receipts + entry->doubtful_receipts == 0;
        require(missing <= unseen_receipts,
                "the channel's value %" PRIu64 " was acknowledged, and nobody received it",
                entry->value);
    }
}
