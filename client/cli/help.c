#include "base/macros.h"
#include "base/text.h"
#include "cli/actions.h"

enum {
    WIDEST_HELP = 100,
    NARROWEST_TEXT = 24,
    TERM_COLUMN = 26,
    VERB_COLUMN = 18
};

static size_t help_width(const struct console *console)
{
    const size_t columns = stream_size(&console->results).columns;
    return MIN(columns, WIDEST_HELP);
}

/* Prints one paragraph from the column `indent`, where the line stands already. */
static void print_wrapped(struct console *console, struct span text, size_t indent)
{
    const size_t width = help_width(console);
    const size_t room = width > indent + NARROWEST_TEXT ? width - indent : NARROWEST_TEXT;
    while (text.size > room) {
        const char *gap = memrchr(text.data, ' ', room + 1);
        if (!gap)
            break;
        const size_t length = (size_t)(gap - text.data);
        console_print(console, "%.*s\n%*s", (int)length, text.data, (int)indent, "");
        text = (struct span){gap + 1, text.size - length - 1};
    }
    console_print(console, "%.*s\n", (int)text.size, text.data);
}

static void print_term(struct console *console, const char *term, const char *meaning,
                       size_t column)
{
    if (column + NARROWEST_TEXT > help_width(console))
        column = 6;
    const size_t used = 2 + strlen(term);
    if (used + 2 > column)
        console_print(console, "  %s\n%*s", term, (int)column, "");
    else
        console_print(console, "  %s%*s", term, (int)(column - used), "");
    print_wrapped(console, span_of(meaning), column);
}

static void print_heading(struct console *console, const char *heading)
{
    console_print(console, "\n%s\n",
                  console_paint(console, &console->results, COLOUR_BOLD, heading));
}

static void print_overview(struct console *console)
{
    console_print(console, "Usage: taskloom [--server PATH] VERB [OPTION]...\n\n");
    print_wrapped(console,
                  span_of("Runs graphs of commands and kernels on a Taskloom daemon. Your own "
                          "starts by itself. Try: taskloom run -- echo hello"),
                  0);
    for (const struct verb *verb = verbs_all(); verb->name; verb++) {
        if (verb->heading)
            print_heading(console, verb->heading);
        print_term(console, verb->name, verb->summary, VERB_COLUMN);
    }
    print_heading(console, "Exit codes");
    for (const struct definition *code = verbs_exit_codes(); code->term; code++)
        print_term(console, code->term, code->meaning, 5);
    console_print(console, "\n");
    print_wrapped(console, span_of("JOB is an id or \"last\". Every verb has --help."), 0);
}

const char *help_flag_usage(struct console *console, enum flag flag)
{
    const struct flag_spec spec = flag_spec(flag);
    const char *value = !spec.value              ? ""
                        : spec.value_is_optional ? console_format(console, "[=%s]", spec.value)
                                                 : console_format(console, " %s", spec.value);
    return spec.letter ? console_format(console, "-%c, --%s%s", spec.letter, spec.name, value)
                       : console_format(console, "--%s%s", spec.name, value);
}

const char *help_flag_meaning(struct console *console, enum flag flag)
{
    const struct flag_spec spec = flag_spec(flag);
    return console_format(console, "%s%s%s%s", spec.help, spec.choices ? ": " : "",
                          flag_choices(flag).text, spec.repeats ? " (repeatable)" : "");
}

static void print_verb(struct console *console, const struct verb *verb)
{
    struct span rest = span_of(verb->forms);
    struct span line = {"", 0};
    text_next_item(&rest, &line);
    const char *label = "Usage:";
    do {
        console_print(console, "%s taskloom %s [OPTION]...%s%.*s\n", label, verb->name,
                      line.size ? " " : "", (int)line.size, line.data);
        label = "      ";
    } while (text_next_item(&rest, &line));
    console_print(console, "\n");
    print_wrapped(
        console,
        span_of(console_format(console, "%c%s.", verb->summary[0] - 'a' + 'A', verb->summary + 1)),
        0);
    for (rest = span_of(verb->details ? verb->details : ""); text_next_item(&rest, &line);) {
        console_print(console, "\n");
        print_wrapped(console, line, 0);
    }
    print_heading(console, "Options");
    const struct flag_list flags = flags_expand(verb->flags);
    for (const enum flag *flag = flags.items; *flag; flag++)
        print_term(console, help_flag_usage(console, *flag), help_flag_meaning(console, *flag),
                   TERM_COLUMN);
    if (!verb->examples)
        return;
    print_heading(console, "Examples");
    for (rest = span_of(verb->examples); text_next_item(&rest, &line);)
        console_print(console, "  %.*s\n", (int)line.size, line.data);
}

void help_print(struct console *console, const struct verb *verb)
{
    if (verb)
        print_verb(console, verb);
    else
        print_overview(console);
}

void verb_help(struct cli *cli)
{
    char *words[4] = {0};
    size_t count = 0;
    vec_each (&cli->arguments.operands, operand)
        words[count++] = unconst(*operand);
    words[count] = "--help";
    struct arguments asked;
    struct error error;
    if (arguments_parse(&asked, words, &error))
        help_print(&cli->console, asked.verb);
    else
        cli_complain(cli, TL_INVALID, "%s", error.message);
    arguments_fini(&asked);
}

void verb_version(struct cli *cli)
{
    if (!cli_has(cli, FLAG_JSON)) {
        console_print(&cli->console, "taskloom %s\n", tl_version());
        return;
    }
    struct json_out json = console_begin_json(&cli->console);
    json_out_text(&json, "version", tl_version());
    console_end_json(&cli->console, &json);
}
