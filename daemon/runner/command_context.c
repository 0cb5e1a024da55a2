#include "runner/command_context.h"

#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/text.h"
#include "config/accounts.h"

/* A nested job's submitter has these from its own grant, and they are not true of its commands. */
static const char held_prefix[] = "TASKLOOM_RESOURCE_";

const char *command_variable(struct runner_strings strings, const char *name)
{
    const size_t length = strlen(name);
    const char *found = NULL;
    for (size_t at = 0; at < strings.size; at += strlen(strings.bytes + at) + 1) {
        const char *entry = strings.bytes + at;
        if (strncmp(entry, name, length) == 0 && entry[length] == '=')
            found = entry + length + 1;
    }
    return found;
}

static void add_login(struct buffer *out, const struct passwd *user, struct runner_strings given)
{
    const char *const variables[][2] = {
        {"HOME", user->pw_dir},
        {"USER", user->pw_name},
        {"LOGNAME", user->pw_name},
        {"SHELL", user->pw_shell},
        {"PATH", "/usr/local/bin:/usr/bin:/bin"},
    };
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        if (*variables[i][1] && !command_variable(given, variables[i][0]))
            buffer_printf(out, "%s=%s%c", variables[i][0], variables[i][1], '\0');
    }
}

/* `login` is NULL unless a login's variables are wanted. */
static void set_environment(struct command_context *context, const struct passwd *login,
                            struct runner_strings given)
{
    while (given.size && given.bytes[given.size - 1])
        given.size--;
    context->environment = given;
    if (!login && (!given.size || !memmem(given.bytes, given.size, MAP_TEXT(held_prefix))))
        return;
    struct buffer own = {0};
    if (login)
        add_login(&own, login, given);
    for (size_t at = 0; at < given.size; at += strlen(given.bytes + at) + 1) {
        if (!text_starts_with(given.bytes + at, held_prefix))
            buffer_append(&own, given.bytes + at, strlen(given.bytes + at) + 1);
    }
    mem_check(!own.failed);
    context->environment = (struct runner_strings){own.data, own.size};
    context->own_environment = own.data;
}

static void set_traits(struct runner_traits *traits, const Wire__Context *given)
{
    traits->umask = given->umask & 0777;
    traits->niceness = given->nice;
    traits->umask_given = traits->niceness_given = true;
    for (size_t i = 0; i < given->n_limits; i++) {
        const Wire__ResourceLimit *limit = given->limits[i];
        if (limit->resource >= RUNNER_LIMIT_COUNT)
            continue;
        traits->limits[limit->resource] = (struct runner_limit){limit->soft, limit->hard};
        traits->limits_given |= 1U << limit->resource;
    }
}

char *command_directory(uid_t uid, const Wire__Context *given)
{
    struct account account;
    if (given && given->directory.len)
        return mem_copy(given->directory.data, given->directory.len);
    return mem_text(account_look_up(&account, uid, NULL) ? account.entry.pw_dir : "/");
}

void command_context_init(struct command_context *context, uid_t uid, const Wire__Context *given)
{
    static const Wire__Context none = WIRE__CONTEXT__INIT;
    *context = (struct command_context){.traits = {.umask = 022, .umask_given = true}};
    const bool login = !given || given->login_environment;
    if (given)
        set_traits(&context->traits, given);
    else
        given = &none;

    char nothing[] = "";
    char root[] = "/";
    struct account account;
    if (!login || !account_look_up(&account, uid, NULL))
        account.entry = (struct passwd){.pw_name = nothing, .pw_dir = root, .pw_shell = nothing};
    context->directory = command_directory(uid, given);
    set_environment(
        context, login ? &account.entry : NULL,
        (struct runner_strings){(const char *)given->environment.data, given->environment.len});
}

void command_context_fini(struct command_context *context)
{
    free(context->own_environment);
    free(context->directory);
}
