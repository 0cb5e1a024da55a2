#include "service/daemon.h"
#include "service/process.h"

#include "base/log.h"
#include "cluster/agent/agent.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    EXIT_USAGE = 2
};

static int refuse(const struct error *error)
{
    struct buffer text = {0};
    text_escape(&text, error->message, strlen(error->message));
    (void)fprintf(stderr, "taskloomd: %s\n", buffer_text(&text));
    buffer_fini(&text);
    return EXIT_USAGE;
}

/* Returns in the first daemon, and again in each that replaces one after a crash. */
static bool detach(struct daemon *daemon, int *report, struct error *error)
{
    struct config fresh;
    *report = process_detach(error);
    daemon->restarter = *report < 0 ? NULL : restarter_start(&daemon->config, report, error);
    if (!daemon->restarter || !daemon->restarter->restarts)
        return daemon->restarter != NULL;
    /* The daemon that died may have reloaded its settings. */
    const bool loaded = config_load_again(&fresh, &daemon->config, error);
    config_fini(loaded ? &daemon->config : &fresh);
    if (loaded)
        daemon->config = fresh;
    return true;
}

static int serve(struct daemon *daemon)
{
    struct error error;
    int report = -1;
    if (daemon->config.action == CONFIG_DETACH && !detach(daemon, &report, &error)) {
        process_report(&report, &error);
        return refuse(&error);
    }
    const bool ok = daemon_open(daemon, &error) && daemon_start(daemon, &error);
    /* Whoever detaches a daemon wants one to be there, and another's will do. */
    const bool needless = !ok && daemon->lock < 0 && error.code == ERROR_STATE;
    if (daemon->restarter && (ok || needless))
        daemon->restarter->wanted = ok && daemon->state != DAEMON_STOPPED;
    process_report(&report, ok || needless ? NULL : &error);
    if (ok)
        daemon_run(daemon);
    else
        log_error("%s", error.message);
    daemon_fini(daemon);
    if (ok)
        return EXIT_SUCCESS;
    return error.code == ERROR_INVALID ? EXIT_USAGE : EXIT_FAILURE;
}

static int act(struct daemon *daemon)
{
    struct error error;
    switch (daemon->config.action) {
    case CONFIG_SERVE:
    case CONFIG_DETACH:
        return serve(daemon);
    case CONFIG_CHECK:
        return daemon_check(&daemon->config, &error) ? EXIT_SUCCESS : refuse(&error);
    case CONFIG_SCHEMA:
        config_print_schema(stdout);
        break;
    case CONFIG_HELP:
        config_print_help(stdout);
        break;
    case CONFIG_MANUAL:
        config_print_manual(stdout);
        break;
    case CONFIG_VERSION:
        (void)puts("taskloomd " TASKLOOM_VERSION);
        break;
    }
    return EXIT_SUCCESS;
}

/* A socket or a database must never get the number of a standard stream. */
static void fill_standard_streams(void)
{
    int fd = 0;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    (void)close(fd);
}

int main(int argc, char **argv)
{
    struct daemon daemon = {0};
    struct error error;
    if (argc < 1)
        return EXIT_USAGE;
    fill_standard_streams();
    if (argc == 3 && strcmp(argv[1], "--agent") == 0)
        return agent_main(argv);
    const int code = config_load(&daemon.config, argv, &error) ? act(&daemon) : refuse(&error);
    config_fini(&daemon.config);
    return code;
}
