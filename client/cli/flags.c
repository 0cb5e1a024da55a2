#include "cli/flags.h"

#include <stddef.h>

#define GRAPH_KEY(name) .scope = FLAG_GRAPH_KEY, .key = (name)
#define TASK_KEY(name) .scope = FLAG_TASK_KEY, .key = (name)

static const struct flag_spec flags[FLAG_COUNT] = {
    [FLAG_HELP] = {"help", NULL, "show this help", .letter = 'h'},
    [FLAG_SERVER] = {"server", "PATH", "the daemon's socket, or a connection file"},
    [FLAG_JSON] = {"json", NULL, "print JSON and nothing else"},

    [FLAG_COMMAND] = {"command", "TEXT", "run this shell command instead of a file", .letter = 'c'},
    [FLAG_PARAM] = {"param", "NAME=VALUE", "give a parameter; @FILE.npy reads a tensor",
                    .letter = 'p', .repeats = true},
    [FLAG_EACH] = {"each", "NAME=ITEMS",
                   "run once for each of a,b,c or 0..99 or the lines of @FILE", .repeats = true},

    [FLAG_TRACE] = {"trace", NULL, "time every task, kernels too"},
    [FLAG_DRY_RUN] = {"dry-run", "KERNELS", "launch nothing, or leave out only these kernels",
                      .value_is_optional = true},
    [FLAG_FORCE] = {"force", NULL, "run commands even if they are up to date"},
    [FLAG_MAX_FAILS] = {"max-fails", "N", "cancel the rest once N tasks have failed"},
    [FLAG_CLEAN_ENV] = {"clean-env", NULL, "give commands a login's basic variables, not yours"},
    [FLAG_SEND_ENV] = {"send-env", NULL, "send your directory and environment to a remote daemon"},
    [FLAG_OPEN] = {"open", NULL, "let tasks be added until the job is closed"},
    [FLAG_AFTER] = {"after", "JOB", "start once this job has succeeded", .repeats = true},

    [FLAG_NAME] = {"name", "NAME", "name the job", GRAPH_KEY("name")},
    [FLAG_PRIORITY] = {"priority", "N", "higher starts first", GRAPH_KEY("priority")},
    [FLAG_FAIL_FAST] = {"fail-fast", NULL, "cancel the rest at the first failure",
                        GRAPH_KEY("fail_fast")},
    [FLAG_DISPATCH] = {"dispatch", "MODE", "how kernels reach the workers",
                       "auto serial stealing lanes", GRAPH_KEY("dispatch")},
    [FLAG_STRATEGY] = {"strategy", "MODE", "in what order tasks start", "dataflow ordered step",
                       GRAPH_KEY("strategy")},

    [FLAG_CPUS] = {"cpus", "N", "cpus to reserve for each command", TASK_KEY("cpus")},
    [FLAG_MEMORY] = {"memory", "SIZE", "memory to reserve for each command", TASK_KEY("memory")},
    [FLAG_RESOURCE] = {"resource", "NAME=N", "reserve N of a named resource, such as gpu=1",
                       TASK_KEY("resources"), .repeats = true},
    [FLAG_PIN] = {"pin", NULL, "bind each command to cores of its own", TASK_KEY("pin")},
    [FLAG_LIMIT] = {"limit", "N", "run at most N instances of a sweep at once", TASK_KEY("limit"),
                    .letter = 'j'},
    [FLAG_RETRIES] = {"retries", "N", "try a failed task N more times", TASK_KEY("retries")},
    [FLAG_RETRY_DELAY] = {"retry-delay", "DURATION", "the pause before the first retry",
                          TASK_KEY("retry_delay")},
    [FLAG_TIMEOUT] = {"timeout", "DURATION", "stop a task that takes longer", TASK_KEY("timeout")},
    [FLAG_COST] = {"cost", "DURATION", "how long a task is expected to take", TASK_KEY("cost")},
    [FLAG_CWD] = {"cwd", "DIR", "where commands start", TASK_KEY("cwd")},
    [FLAG_ENV] = {"env", "NAME=VALUE", "set a variable for commands", TASK_KEY("env"),
                  .letter = 'e', .repeats = true},
    [FLAG_READS] = {"reads", "FILE", "a file that the command reads", TASK_KEY("reads"),
                    .repeats = true},
    [FLAG_WRITES] = {"writes", "FILE", "a file that it writes; it is skipped while up to date",
                     TASK_KEY("writes"), .repeats = true},
    [FLAG_WHERE] = {"where", "PLACE", "local, any, or the name of a queue", TASK_KEY("where")},

    [FLAG_QUIET] = {"quiet", NULL, "show neither progress nor the commands' output", .letter = 'q'},
    [FLAG_TAG] = {"tag", NULL, "put its task's name before each line"},
    [FLAG_OUTPUT] = {"output", "NAME=FILE", "write an output to a file; a tensor as .npy",
                     .letter = 'o', .repeats = true},

    [FLAG_TASK_NAME] = {"name", "NAME", "name the added command"},
    [FLAG_AFTER_TASK] = {"after", "TASK", "start the added command after this task",
                         .repeats = true},
    [FLAG_PATIENCE] = {"timeout", "DURATION", "give up after this long, with exit code 4"},
    [FLAG_FOLLOW] = {"follow", NULL, "go on until the job or the task ends", .letter = 'f'},
    [FLAG_STDERR] = {"stderr", NULL, "standard error instead of standard output"},
    [FLAG_ATTEMPT] = {"attempt", "N", "this attempt, counted from 1, instead of the latest"},
    [FLAG_TAIL] = {"tail", "SIZE", "only this many last bytes of each task"},
    [FLAG_FROM] = {"from", "TASK", "run this task again too, and all after it"},
    [FLAG_DETACH] = {"detach", NULL, "print the id and return", .letter = 'd'},
    [FLAG_DOT] = {"dot", NULL, "print a graph for Graphviz"},
    [FLAG_JOB_STATE] = {"state", "STATE", "only jobs in this state",
                        "queued running paused succeeded failed cancelled", .repeats = true},
    [FLAG_TASK_STATE] = {"state", "STATE", "only tasks in this state",
                         "waiting ready running succeeded failed cancelled skipped",
                         .repeats = true},
    [FLAG_ALL] = {"all", NULL, "leave nothing out, however long it gets", .letter = 'a'},
    [FLAG_NEWEST] = {"limit", "N", "only the N newest jobs", .letter = 'n'},
    [FLAG_ALL_USERS] = {"all-users", NULL, "everyone's jobs; for administrators"},
    [FLAG_CANCEL] = {"cancel", NULL, "cancel every unfinished job first"},
    [FLAG_WAIT] = {"wait", NULL, "return only when every job has ended"},
    [FLAG_UNDO] = {"resume", NULL, "take new jobs again"},
    [FLAG_INTERVAL] = {"interval", "DURATION", "the time between updates; one second by default"},
    [FLAG_USER] = {"user", "USER", "make it for this user; for administrators"},
    [FLAG_LABEL] = {"label", "TEXT", "a note of what it is for"},
    [FLAG_READ_ONLY] = {"read-only", NULL, "let it look but change nothing"},
    [FLAG_EXPIRES] = {"expires", "DURATION", "let it expire after this long"},
    [FLAG_MAX_NODES] = {"max-nodes", "N",
                        "hold at most N nodes at once; one allocation by default"},
    [FLAG_TIME] = {"time", "DURATION", "how long each allocation lasts"},
    [FLAG_IDLE] = {"idle", "DURATION",
                   "give back one that is unused for this long; a minute by default"},
    [FLAG_ALLOCATION] = {"allocation", NULL,
                         "use the nodes of the Slurm allocation that you are in"},
};

const struct flag_spec *flag_spec(enum flag flag)
{
    return &flags[flag];
}
