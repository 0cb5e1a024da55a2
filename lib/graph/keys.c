#include "graph/keys.h"

#include <stddef.h>

#define GRAPH KIND_BIT_GRAPH
#define ANY (KIND_BIT(TASK_EARLIER) - 1)
#define RUN KIND_BIT(TASK_RUN)
#define WORK (RUN | KIND_BIT(TASK_KERNEL))
#define CHANNEL (KIND_BIT(TASK_SEND) | KIND_BIT(TASK_RECV))

static const char *const strategies[] = {"dataflow", "ordered", "step", NULL};
static const char *const dispatches[] = {"auto", "serial", "stealing", "lanes", NULL};
static const char *const occasions[] = {"success", "failure", "always", NULL};

static const struct key_rule rules[KEY_COUNT] = {
    [KEY_DESCRIPTION] = {"description", GRAPH | ANY},
    [KEY_PRIORITY] = {"priority", GRAPH | ANY, .least = -1000000000, .most = 1000000000},
    [KEY_NAME] = {"name", GRAPH},
    [KEY_PLUGIN] = {"plugins", GRAPH},
    [KEY_FAIL_FAST] = {"fail_fast", GRAPH, .most = 1},
    [KEY_MAX_FAILS] = {"max_fails", GRAPH, .least = 1, .most = INT32_MAX},
    [KEY_STRATEGY] = {"strategy", GRAPH, .most = STRATEGY_STEP, .choices = strategies},
    [KEY_DISPATCH] = {"dispatch", GRAPH, .most = DISPATCH_LANES, .choices = dispatches},
    [KEY_ON] = {"on", ANY, .most = ON_ALWAYS, .choices = occasions},
    [KEY_IF] = {"if", ANY, .has_ref = true},
    [KEY_UNLESS] = {"unless", ANY, .has_ref = true},
    [KEY_EACH_LIST] = {"each", ANY, .has_ref = true, .most = INT64_MAX},
    [KEY_EACH_RANGE] = {"each", ANY, .has_ref = true, .most = INT64_MAX},
    [KEY_EACH_FROM] = {"each", ANY, .has_ref = true},
    [KEY_LIMIT] = {"limit", ANY, .least = 1, .most = INT32_MAX},
    [KEY_RETRIES] = {"retries", WORK, .most = 1000000},
    [KEY_RETRY_DELAY] = {"retry_delay", WORK, .most = INT64_MAX},
    [KEY_TIMEOUT] = {"timeout", WORK | CHANNEL, .least = 1, .most = INT64_MAX},
    [KEY_COST] = {"cost", ANY, .most = INT64_MAX},
    [KEY_SCRIPT] = {"run", RUN},
    [KEY_ARGUMENT] = {"run", RUN},
    [KEY_SHELL] = {"shell", RUN},
    [KEY_CWD] = {"cwd", RUN},
    [KEY_ENV] = {"env", RUN, .has_ref = true},
    [KEY_STDIN] = {"stdin", RUN, .has_ref = true},
    [KEY_CPUS] = {"cpus", RUN, .least = 1, .most = 1000000},
    [KEY_MEMORY] = {"memory", RUN, .most = INT64_MAX},
    [KEY_RESOURCE] = {"resources", RUN, .most = 1000000},
    [KEY_PIN] = {"pin", RUN, .most = 1},
    [KEY_READS] = {"reads", RUN},
    [KEY_WRITES] = {"writes", RUN},
    [KEY_WHERE] = {"where", RUN},
    [KEY_CALLEE] = {"call", KIND_BIT(TASK_CALL) | KIND_BIT(TASK_BIND), .has_ref = true},
    [KEY_SELECTOR] = {"switch", KIND_BIT(TASK_SWITCH), .has_ref = true},
    [KEY_CASE] = {"cases", KIND_BIT(TASK_SWITCH), .least = 1, .most = INT32_MAX},
    [KEY_TIMES] = {"times", KIND_BIT(TASK_LOOP), .has_ref = true},
    [KEY_WHILE] = {"while", KIND_BIT(TASK_LOOP), .most = INT32_MAX},
    [KEY_TO] = {"to", KIND_BIT(TASK_SEND)},
};

const struct key_rule *key_rule(enum graph_key key)
{
    return &rules[key];
}

const char *task_kind_name(enum task_kind kind)
{
    static const char *const names[TASK_KIND_COUNT] = {"kernel", "run",  "call",   "bind",
                                                       "switch", "loop", "grad",   "set",
                                                       "send",   "recv", "earlier"};
    return names[kind];
}

bool task_kind_names_something(enum task_kind kind)
{
    return kind == TASK_KERNEL || kind >= TASK_SET;
}
