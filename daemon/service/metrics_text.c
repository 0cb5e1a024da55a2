/* Turns a status into metrics. Each row of the table names a number by its fields in admin.proto.
 */
#include "service/daemon_internal.h"

#include "base/macros.h"
#include "base/text.h"

#include <inttypes.h>

struct metric {
    const char *name;   /* after "taskloom_" */
    const char *type;   /* NULL continues the family above */
    const char *part;   /* the field of Status that holds the number, or NULL for Status itself */
    const char *field;  /* the number */
    const char *labels; /* fixed ones, or NULL */
    const char *key;    /* in a repeated part: the label for its first field, or for its index */
    const char *help;
};

/* clang-format off */
static const struct metric table[] = {
    {"uptime_seconds", "gauge", NULL, "uptime", .help = "Time since the daemon started."},
    {"jobs", "gauge", "jobs", "queued", "state=\"queued\"", .help = "Jobs that are kept, by state."},
    {"jobs", NULL, "jobs", "running", .labels = "state=\"running\""},
    {"jobs", NULL, "jobs", "paused", .labels = "state=\"paused\""},
    {"jobs", NULL, "jobs", "succeeded", .labels = "state=\"succeeded\""},
    {"jobs", NULL, "jobs", "failed", .labels = "state=\"failed\""},
    {"jobs", NULL, "jobs", "cancelled", .labels = "state=\"cancelled\""},
    {"commands", "gauge", "queues", "commands_ready", "state=\"ready\"",
     .help = "Commands that wait for a reservation, or run."},
    {"commands", NULL, "queues", "commands_running", .labels = "state=\"running\""},
    {"calls", "gauge", "queues", "calls", .help = "Calls in progress."},
    {"reserved", "gauge", "reservations", "used", NULL, "resource", "What running commands hold."},
    {"reservable", "gauge", "reservations", "capacity", NULL, "resource", "What commands may hold."},
    {"worker_tasks_total", "counter", "workers", "tasks", NULL, "worker", "Tasks that a worker has run."},
    {"worker_load_ratio", "gauge", "workers", "load", NULL, "worker",
     "The share of recent time for which a worker was awake."},
    {"loop_longest_stall_seconds", "gauge", "loop", "longest_stall",
     .help = "The longest that the loop has computed or blocked, and so kept every client waiting."},
    {"loop_longest_computing_seconds", "gauge", "loop", "longest_computing",
     .help = "The longest that the loop has computed."},
    {"loop_longest_turn_seconds", "gauge", "loop", "longest_turn",
     .help = "The loop's longest turn, with its waits for a core."},
    {"loop_long_stalls_total", "counter", "loop", "long_stalls", .help = "Stalls of over 20 ms."},
    {"resident_memory_bytes", "gauge", "memory", "resident", .help = "The daemon's memory."},
    {"value_memory_bytes", "gauge", "memory", "values", .help = "Memory that holds values."},
    {"value_memory_budget_bytes", "gauge", "memory", "budget", .help = "The budget for values."},
    {"cache_entries", "gauge", "caches", "entries", NULL, "cache", "Entries in a cache."},
    {"cache_bytes", "gauge", "caches", "bytes", NULL, "cache", "The size of a cache."},
    {"cache_hits_total", "counter", "caches", "hits", NULL, "cache", "Look-ups that found an entry."},
    {"cache_misses_total", "counter", "caches", "misses", NULL, "cache", "Look-ups that found none."},
    {"connections", "gauge", "connections", "local", "kind=\"local\"", .help = "Open connections."},
    {"connections", NULL, "connections", "remote", .labels = "kind=\"remote\""},
    {"connections", NULL, "connections", "unauthenticated", .labels = "kind=\"unauthenticated\""},
    {"connections_accepted_total", "counter", "connections", "accepted",
     .help = "Connections that were opened."},
    {"connections_refused_total", "counter", "connections", "refused",
     .help = "Connections that the daemon closed for a fault, a limit or a lack of access."},
    {"request_duration_seconds", "summary", "latency", "p50", "quantile=\"0.5\"", "verb",
     "From a request's arrival to its first reply."},
    {"request_duration_seconds", NULL, "latency", "p90", "quantile=\"0.9\"", .key = "verb"},
    {"request_duration_seconds", NULL, "latency", "p99", "quantile=\"0.99\"", .key = "verb"},
    {"request_duration_seconds_sum", NULL, "latency", "total", .key = "verb"},
    {"request_duration_seconds_count", NULL, "latency", "count", .key = "verb"},
};
/* clang-format on */

static const void *member(const ProtobufCMessage *message, size_t offset)
{
    return (const char *)message + offset;
}

/* Label values are verbs, caches and resources, whose names need no escaping. */
static void write_labels(const struct metric *metric, const ProtobufCMessage *message, size_t index,
                         struct buffer *out)
{
    const ProtobufCFieldDescriptor *first = &message->descriptor->fields[0];
    if (metric->key && first->type == PROTOBUF_C_TYPE_STRING)
        buffer_printf(out, "{%s=\"%s\"", metric->key,
                      *(char *const *)member(message, first->offset));
    else if (metric->key)
        buffer_printf(out, "{%s=\"%zu\"", metric->key, index);
    if (metric->labels)
        buffer_printf(out, "%c%s", metric->key ? ',' : '{', metric->labels);
    if (metric->key || metric->labels)
        buffer_append_text(out, "}");
}

static void write_sample(const struct metric *metric, const ProtobufCMessage *message, size_t index,
                         struct buffer *out)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, metric->field);
    const void *number = member(message, field->offset);
    buffer_printf(out, "taskloom_%s", metric->name);
    write_labels(metric, message, index, out);
    if (field->type == PROTOBUF_C_TYPE_DOUBLE)
        buffer_printf(out, " %s\n", text_real(*(const double *)number).text);
    else if (field->type == PROTOBUF_C_TYPE_UINT32)
        buffer_printf(out, " %" PRIu32 "\n", *(const uint32_t *)number);
    else
        buffer_printf(out, " %" PRIu64 "\n", *(const uint64_t *)number);
}

static void write_samples(const struct metric *metric, const ProtobufCMessage *status,
                          struct buffer *out)
{
    if (!metric->part) {
        write_sample(metric, status, 0, out);
        return;
    }
    const ProtobufCFieldDescriptor *part =
        protobuf_c_message_descriptor_get_field_by_name(status->descriptor, metric->part);
    if (part->label != PROTOBUF_C_LABEL_REPEATED) {
        write_sample(metric, *(ProtobufCMessage *const *)member(status, part->offset), 0, out);
        return;
    }
    ProtobufCMessage *const *items = *(ProtobufCMessage * *const *)member(status, part->offset);
    for (size_t i = 0; i < *(const size_t *)member(status, part->quantifier_offset); i++)
        write_sample(metric, items[i], i, out);
}

static void write_heading(const char *name, const char *type, const char *help, struct buffer *out)
{
    buffer_printf(out, "# HELP taskloom_%s %s\n# TYPE taskloom_%s %s\n", name, help, name, type);
}

void metrics_write(const Wire__Status *status, struct buffer *out)
{
    write_heading("build_info", "gauge", "The daemon's version.", out);
    buffer_printf(out, "taskloom_build_info{version=\"%s\"} 1\n", status->version);
    write_heading("accepting_jobs", "gauge", "0 while it drains or its disk fails.", out);
    buffer_printf(out, "taskloom_accepting_jobs %d\n",
                  !status->problem.len && strcmp(status->state, "serving") == 0);
    for (const struct metric *metric = table; metric < table + COUNT_OF(table); metric++) {
        if (metric->type)
            write_heading(metric->name, metric->type, metric->help, out);
        write_samples(metric, &status->base, out);
    }
}
