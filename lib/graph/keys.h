/* The kinds of task and the keys that tasks and graphs can have, with one table of their rules.
 * The numbers cross the wire and are stored, so they never change.
 */
#ifndef TASKLOOM_GRAPH_KEYS_H
#define TASKLOOM_GRAPH_KEYS_H

#include <stdbool.h>
#include <stdint.h>

/* Each with what its op's argument is. */
enum task_kind {
    TASK_KERNEL = 0,   /* text: the kernel's name */
    TASK_RUN = 1,      /* nothing; it has KEY_SCRIPT or KEY_ARGUMENT rows */
    TASK_CALL = 2,     /* a subgraph's index, or 0 when KEY_CALLEE refers to a bound value */
    TASK_BIND = 3,     /* as for a call */
    TASK_SWITCH = 4,   /* nothing; it has KEY_SELECTOR and KEY_CASE rows */
    TASK_LOOP = 5,     /* a subgraph's index; it has KEY_TIMES or KEY_WHILE */
    TASK_GRAD = 6,     /* a subgraph's index */
    TASK_SET = 7,      /* text: the variable's name */
    TASK_SEND = 8,     /* text: the channel's name */
    TASK_RECV = 9,     /* text: the channel's name */
    TASK_EARLIER = 10, /* text: the name of the open job's earlier task that this stands for */
    TASK_KIND_COUNT
};

/* Each with the fields of its row. Durations are nanoseconds. A key marked "many" is a list, with a
 * row for each item; for the others the last row counts. */
enum graph_key {
    /* Tasks and graphs. */
    KEY_DESCRIPTION = 0, /* text */
    KEY_PRIORITY = 1,    /* number, an int64_t within 32 bits */
    /* Graphs. */
    KEY_NAME = 2,      /* text */
    KEY_PLUGIN = 3,    /* many; text: a path; ref: once it is embedded, the file's bytes */
    KEY_FAIL_FAST = 4, /* number: 0 or 1 */
    KEY_MAX_FAILS = 5, /* number: cancel the rest at this many failures */
    KEY_STRATEGY = 6,  /* number: enum graph_strategy */
    KEY_DISPATCH = 7,  /* number: enum graph_dispatch */
    /* Tasks. */
    KEY_ON = 8,           /* number: enum task_on */
    KEY_IF = 9,           /* ref */
    KEY_UNLESS = 10,      /* ref */
    KEY_EACH_LIST = 11,   /* many; text: the variable; ref: an i32 vector of constants; number */
    KEY_EACH_RANGE = 12,  /* many; text: the variable; ref: the first i64; number: how many */
    KEY_EACH_FROM = 13,   /* many; text: the variable; ref: whose lines or elements */
    KEY_LIMIT = 14,       /* number */
    KEY_RETRIES = 15,     /* number */
    KEY_RETRY_DELAY = 16, /* number */
    KEY_TIMEOUT = 17,     /* number */
    KEY_COST = 18,        /* number */
    /* Commands. */
    KEY_SCRIPT = 19,   /* text: the shell string */
    KEY_ARGUMENT = 20, /* many; text */
    KEY_SHELL = 21,    /* many; text: the argv that the script is appended to */
    KEY_CWD = 22,      /* text */
    KEY_ENV = 23,      /* many; text: the name; ref: a constant is passed exactly, and anything
                          else less its last newlines. A later row replaces one of the same name */
    KEY_STDIN = 24,    /* ref */
    KEY_CPUS = 25,     /* number */
    KEY_MEMORY = 26,   /* number: bytes */
    KEY_RESOURCE = 27, /* many; text: the name; number: how many */
    KEY_PIN = 28,      /* number: 0 or 1 */
    KEY_READS = 29,    /* many; text: a path, in which {name} is replaced as in an argv */
    KEY_WRITES = 30,   /* many; the same */
    KEY_WHERE = 31,    /* text */
    /* Control flow. */
    KEY_CALLEE = 32,   /* ref: a bound value */
    KEY_SELECTOR = 33, /* ref: a switch's index */
    KEY_CASE = 34,     /* many; number: a subgraph's index */
    KEY_TIMES = 35,    /* ref */
    KEY_WHILE = 36,    /* number: a task of the loop's subgraph */
    KEY_TO = 37,       /* text: a configured peer */
    KEY_COUNT
};

enum task_on {
    ON_SUCCESS,
    ON_FAILURE,
    ON_ALWAYS
};
enum graph_strategy {
    STRATEGY_DATAFLOW,
    STRATEGY_ORDERED,
    STRATEGY_STEP
};
enum graph_dispatch {
    DISPATCH_AUTO,
    DISPATCH_SERIAL,
    DISPATCH_STEALING,
    DISPATCH_LANES
};

#define KIND_BIT(kind) (UINT32_C(1) << (kind))
/* In a key's `fits`: it can belong to a graph. */
#define KIND_BIT_GRAPH KIND_BIT(TASK_KIND_COUNT)

struct key_rule {
    const char *name; /* in a graph file */
    uint32_t fits;    /* KIND_BITs */
    bool has_ref;
    int64_t least, most;        /* its number's range */
    const char *const *choices; /* names for its numbers from 0, ended by NULL; or NULL */
};

const struct key_rule *key_rule(enum graph_key key);
/* The key that makes a task of this kind in a graph file. */
const char *task_kind_name(enum task_kind kind);
/* Whether an op's argument is a text. */
bool task_kind_names_something(enum task_kind kind);

#endif
