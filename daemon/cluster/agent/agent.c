#include "cluster/agent/agent.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "cluster/agent/internal.h"

enum {
    CREDENTIAL_LIMIT = 1 << 20
};

static void run(const struct agent_credential *credential, char **argv, struct error *error)
{
    char *folder = mem_printf("%s/taskloom-agent-XXXXXX", getenv("TMPDIR") ?: P_tmpdir);
    if (!mkdtemp(folder)) {
        /* TMPDIR comes from the submitter's machine, and may not exist on this one. */
        free(folder);
        folder = mem_text(P_tmpdir "/taskloom-agent-XXXXXX");
        if (!mkdtemp(folder))
            error_format_system(error, errno, "cannot make a directory in " P_tmpdir);
    }
    struct launcher launcher;
    const struct launcher_options options = {.argv = argv, .ephemeral = true};
    if (!error->code && launcher_start(&launcher, &options, error)) {
        io_raise_descriptor_limit();
        dispatcher_run(credential, launcher, folder, error);
        (void)waitpid(launcher.pid, NULL, 0); /* it leaves once every command is gone */
    }
    io_remove_tree(folder);
    free(folder);
}

int agent_main(char **argv)
{
    struct agent_credential credential;
    struct buffer text = {0};
    struct error error = {0};
    (void)signal(SIGPIPE, SIG_IGN);
    const bool read =
        strcmp(argv[2], "-") == 0
            ? io_read_rest(STDIN_FILENO, "the credential", CREDENTIAL_LIMIT, &text, &error)
            : io_read_file(argv[2], CREDENTIAL_LIMIT, &text, &error);
    if (read && agent_credential_read(&credential, buffer_text(&text), &error))
        run(&credential, argv, &error);
    buffer_fini(&text);
    if (error.code)
        log_error("agent: %s", error.message);
    return error.code != ERROR_NONE;
}
