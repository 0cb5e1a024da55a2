/* Every flag of the command line, described once. Parsing, help, the manual pages and the shell
 * completions all read this table. */
#ifndef TASKLOOM_CLIENT_CLI_FLAGS_H
#define TASKLOOM_CLIENT_CLI_FLAGS_H

#include <stdbool.h>

enum flag {
    FLAG_NONE,
    FLAG_HELP,
    FLAG_SERVER,
    FLAG_JSON,
    /* What to run. */
    FLAG_COMMAND,
    FLAG_PARAM,
    FLAG_EACH,
    /* How to run it. */
    FLAG_TRACE,
    FLAG_DRY_RUN,
    FLAG_FORCE,
    FLAG_MAX_FAILS,
    FLAG_CLEAN_ENV,
    FLAG_SEND_ENV,
    FLAG_OPEN,
    FLAG_AFTER,
    /* Graph keys. */
    FLAG_NAME,
    FLAG_PRIORITY,
    FLAG_FAIL_FAST,
    FLAG_DISPATCH,
    FLAG_STRATEGY,
    /* Task keys. */
    FLAG_CPUS,
    FLAG_MEMORY,
    FLAG_RESOURCE,
    FLAG_PIN,
    FLAG_LIMIT,
    FLAG_RETRIES,
    FLAG_RETRY_DELAY,
    FLAG_TIMEOUT,
    FLAG_COST,
    FLAG_CWD,
    FLAG_ENV,
    FLAG_READS,
    FLAG_WRITES,
    FLAG_WHERE,
    FLAG_SHELL,
    FLAG_STDIN,
    FLAG_ON,
    FLAG_IF,
    FLAG_UNLESS,
    /* Showing a job as it runs. */
    FLAG_QUIET,
    FLAG_TAG,
    FLAG_OUTPUT,
    /* Flags of one or two verbs. */
    FLAG_TASK_NAME,
    FLAG_AFTER_TASK,
    FLAG_PATIENCE,
    FLAG_FOLLOW,
    FLAG_STDERR,
    FLAG_ATTEMPT,
    FLAG_TAIL,
    FLAG_FROM,
    FLAG_DETACH,
    FLAG_DOT,
    FLAG_JOB_STATE,
    FLAG_TASK_STATE,
    FLAG_ALL,
    FLAG_NEWEST,
    FLAG_ALL_USERS,
    FLAG_CANCEL,
    FLAG_WAIT,
    FLAG_UNDO,
    FLAG_INTERVAL,
    FLAG_USER,
    FLAG_LABEL,
    FLAG_READ_ONLY,
    FLAG_EXPIRES,
    FLAG_SAVE,
    FLAG_CLOSE,
    FLAG_REOPEN,
    FLAG_MAX_NODES,
    FLAG_TIME,
    FLAG_IDLE,
    FLAG_ALLOCATION,
    FLAG_COUNT
};

/* Where a flag's value goes when it stands for a key of the graph file. */
enum flag_scope {
    FLAG_PLAIN,
    FLAG_GRAPH_KEY,
    FLAG_TASK_KEY
};

struct flag_spec {
    const char *name;
    const char *value; /* what help calls its value; NULL for a switch */
    const char *help;
    const char *choices; /* the values that it may have, with spaces between; NULL for any */
    const char
        *key; /* the graph file's key, unless the scope is FLAG_PLAIN; it names the flag too */
    enum flag_scope scope;
    char letter;
    bool value_is_optional; /* it then counts only after "=" */
    bool repeats;
};

const struct flag_spec *flag_spec(enum flag flag);

#endif
