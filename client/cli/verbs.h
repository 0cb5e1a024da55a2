/* Every verb of the command line, described once. Parsing, help, the manual pages and the shell
 * completions all read this table.
 */
#ifndef TASKLOOM_CLIENT_CLI_VERBS_H
#define TASKLOOM_CLIENT_CLI_VERBS_H

#include "cli/flags.h"

#include <stddef.h>
#include <stdint.h>

enum exit_code {
    EXIT_OK = 0,
    EXIT_FAILED = 1,
    EXIT_REFUSED = 2,
    EXIT_CANCELLED = 3,
    EXIT_TIMEOUT = 4,
    EXIT_UNREACHABLE = 5,
};

enum {
    OPERANDS_ANY = INT16_MAX
};

struct cli;

struct verb {
    const char *name;  /* one word or two: "run", "token create" */
    const char *forms; /* what follows the name; several forms have newlines between them */
    const char *summary;
    int least; /* operands */
    int most;
    void (*run)(struct cli *cli);
    const enum flag *flags; /* ended by FLAG_NONE; read it through flags_expand() */
    const char *details;    /* paragraphs, with newlines between them; or NULL */
    const char *examples;   /* lines; or NULL */
    const char *heading;    /* set on the first verb of each group */
    bool takes_argv;        /* what follows "--" is a command, not more operands */
    bool needs_running;     /* it is pointless to start a daemon for it */
};

/* All of them in the order of the help, ended by one with no name. */
const struct verb *verbs_all(void);

/* Words and what they mean, for the help and the manual. Each list ends with a NULL term. */
struct definition {
    const char *term;
    const char *meaning;
};

const struct definition *verbs_exit_codes(void);
const struct definition *verbs_variables(void);

#endif
