#include "cluster/agent/agent.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "cluster/agent/dispatcher.h"

enum {
    CREDENTIAL_LIMIT = 1 << 20
};

/* Slurm sends SIGCONT just ahead of the SIGTERM that ends an allocation. */
static const int watched_signals[] = {SIGCONT, SIGTERM, SIGINT, SIGHUP};

struct agent {
    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(watched_signals)];
    struct agent_credential credential;
    struct node node;
    struct dispatcher dispatcher;
    struct error error;
};

static void leave(struct agent *agent)
{
    struct dispatcher *dispatcher = &agent->dispatcher;
    uplink_destroy(dispatcher->uplink);
    runners_destroy(dispatcher->runners);
    uv_close((uv_handle_t *)&dispatcher->timer, NULL);
    for (size_t i = 0; i < COUNT_OF(agent->signals); i++) {
        uv_close((uv_handle_t *)&agent->signals[i], NULL);
        (void)signal(watched_signals[i], SIG_IGN); /* there are still files to delete */
    }
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct agent *agent = handle->data;
    if (number == SIGCONT) {
        dispatcher_pause_reports(&agent->dispatcher);
        return;
    }
    error_format(&agent->error, ERROR_CANCELLED, "stopped by SIG%s", sigabbrev_np(number));
    leave(agent);
}

static void on_uplink_ended(void *data, const struct error *error)
{
    struct agent *agent = container_of(data, struct agent, dispatcher);
    if (error)
        agent->error = *error;
    leave(agent);
}

static void on_runners_ready(void *context, const char *damage)
{
    (void)damage;
    static const struct uplink_events events = {dispatcher_send_inventory, dispatcher_obey,
                                                dispatcher_send_reports, on_uplink_ended};
    struct agent *agent = context;
    agent->dispatcher.uplink = uplink_create(&agent->loop, &agent->credential, &agent->node.hello,
                                             &events, &agent->dispatcher, &agent->error);
    if (!agent->dispatcher.uplink)
        leave(agent);
}

/* Once the agent has left, its allocation ends and its attempts run again elsewhere. */
static void on_launcher_died(void)
{
    log_error("agent: its launcher has died");
    (void)raise(SIGTERM);
}

static void serve(struct agent *agent, struct launcher launcher, const char *folder)
{
    /* The folder is new, so there is nothing to find. */
    static const struct runner_events events = {.output = dispatcher_on_output,
                                                .held = dispatcher_on_held,
                                                .ended = dispatcher_on_ended,
                                                .recovered = on_runners_ready};
    mem_check(uv_loop_init(&agent->loop) == 0);
    node_init(&agent->node);
    dispatcher_init(&agent->dispatcher, &agent->loop, &agent->node);
    for (size_t i = 0; i < COUNT_OF(agent->signals); i++) {
        (void)uv_signal_init(&agent->loop, &agent->signals[i]);
        agent->signals[i].data = agent;
        (void)uv_signal_start(&agent->signals[i], on_signal, watched_signals[i]);
    }
    const struct runners_options options = {&agent->loop, launcher, folder, NULL, on_launcher_died};
    agent->dispatcher.runners = runners_create(&options, &agent->error);
    if (agent->dispatcher.runners)
        runners_recover(agent->dispatcher.runners, &events, agent);
    else
        leave(agent);
    (void)uv_run(&agent->loop, UV_RUN_DEFAULT);
    (void)uv_loop_close(&agent->loop);
    dispatcher_fini(&agent->dispatcher);
    node_fini(&agent->node);
}

static void run(struct agent *agent, char **argv)
{
    char *folder = mem_printf("%s/taskloom-agent-XXXXXX", getenv("TMPDIR") ?: P_tmpdir);
    if (!mkdtemp(folder)) {
        /* TMPDIR comes from the submitter's machine, and may not exist on this one. */
        free(folder);
        folder = mem_text(P_tmpdir "/taskloom-agent-XXXXXX");
        if (!mkdtemp(folder))
            error_format_system(&agent->error, errno, "cannot make a directory in " P_tmpdir);
    }
    struct launcher launcher;
    const struct launcher_options options = {.argv = argv, .ephemeral = true};
    if (!agent->error.code && launcher_start(&launcher, &options, &agent->error)) {
        io_raise_descriptor_limit();
        serve(agent, launcher, folder);
        (void)waitpid(launcher.pid, NULL, 0); /* it leaves once every command is gone */
    }
    io_remove_tree(folder);
    free(folder);
}

int agent_main(char **argv)
{
    struct agent agent = {0};
    struct buffer text = {0};
    struct error *error = &agent.error;
    (void)signal(SIGPIPE, SIG_IGN);
    const bool read =
        strcmp(argv[2], "-") == 0
            ? io_read_rest(STDIN_FILENO, "the credential", CREDENTIAL_LIMIT, &text, error)
            : io_read_file(argv[2], CREDENTIAL_LIMIT, &text, error);
    if (read && agent_credential_read(&agent.credential, buffer_text(&text), error))
        run(&agent, argv);
    buffer_fini(&text);
    if (error->code)
        log_error("agent: %s", error->message);
    return error->code != ERROR_NONE;
}
