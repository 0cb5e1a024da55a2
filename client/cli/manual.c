/* The manual pages, in roff: taskloom(1), and one for each verb. */
#include "base/io.h"
#include "base/text.h"
#include "cli/actions.h"

struct manual_page {
    struct console *console;
    struct buffer text;
};

/* One line of text, with nothing in it that roff would obey. */
static void add_span(struct manual_page *page, struct span text)
{
    if (text.size && (text.data[0] == '.' || text.data[0] == '\''))
        buffer_append_text(&page->text, "\\&");
    for (size_t i = 0; i < text.size; i++) {
        const char letter[] = {text.data[i], '\0'};
        buffer_append_text(&page->text, *letter == '-'    ? "\\-"
                                        : *letter == '\\' ? "\\e"
                                        : *letter == '\'' ? "\\(aq"
                                                          : letter);
    }
    buffer_append_text(&page->text, "\n");
}

/* A request, and then a line of text for it unless that is NULL. */
static void add(struct manual_page *page, const char *request, const char *text)
{
    buffer_printf(&page->text, "%s\n", request);
    if (text)
        add_span(page, span_of(text));
}

static void add_term(struct manual_page *page, const char *term, const char *meaning)
{
    add(page, ".TP\n.B", term);
    add_span(page, span_of(meaning));
}

static void add_definitions(struct manual_page *page, const char *section,
                            const struct definition *list)
{
    add(page, section, NULL);
    for (; list->term; list++)
        add_term(page, list->term, list->meaning);
}

static void add_title(struct manual_page *page, const char *name, const char *summary)
{
    buffer_append_text(&page->text, ".TH ");
    for (const char *at = name; *at; at++)
        buffer_printf(&page->text, "%c", *at >= 'a' && *at <= 'z' ? *at - 'a' + 'A' : *at);
    buffer_printf(&page->text, " 1 \"\" \"Taskloom %s\" \"Taskloom Manual\"\n", tl_version());
    add(page, ".SH NAME", console_format(page->console, "%s - %s", name, summary));
}

static const char *page_name(struct console *console, const struct verb *verb)
{
    const int head = (int)strcspn(verb->name, " ");
    return console_format(console, "taskloom-%.*s%s%s", head, verb->name,
                          verb->name[head] ? "-" : "", verb->name + head + (verb->name[head] != 0));
}

static void write_overview(struct manual_page *page)
{
    add_title(page, "taskloom", "run graphs of commands and kernels on a Taskloom daemon");
    add(page, ".SH SYNOPSIS\n.B taskloom", "[--server PATH] VERB [OPTION]...");
    add(page, ".SH DESCRIPTION",
        "Results go to standard output, and progress and messages to standard error.");
    add(page, ".PP", "JOB is an id or \"last\". FILE may be - for standard input.");
    add(page, ".SH VERBS", NULL);
    for (const struct verb *verb = verbs_all(); verb->name; verb++) {
        if (verb->heading)
            add(page, ".SS", verb->heading);
        add_term(page, console_format(page->console, "%s(1)", page_name(page->console, verb)),
                 verb->summary);
    }
    add_definitions(page, ".SH ENVIRONMENT", verbs_variables());
    add_definitions(page, ".SH EXIT STATUS", verbs_exit_codes());
    add(page, ".SH SEE ALSO\n.BR taskloomd (8)", NULL);
}

static void write_verb(struct manual_page *page, const struct verb *verb)
{
    struct console *console = page->console;
    add_title(page, page_name(console, verb), verb->summary);
    add(page, ".SH SYNOPSIS\n.nf", NULL);
    struct span rest = span_of(verb->forms);
    struct span line = {"", 0};
    text_next_item(&rest, &line);
    do {
        add_span(page, text_trim(span_of(console_format(console, "taskloom %s [OPTION]... %.*s",
                                                        verb->name, (int)line.size, line.data))));
    } while (text_next_item(&rest, &line));
    add(page, ".fi", NULL);
    const char *opening = ".SH DESCRIPTION";
    for (rest = span_of(verb->details ? verb->details : ""); text_next_item(&rest, &line);) {
        add(page, opening, NULL);
        add_span(page, line);
        opening = ".PP";
    }
    add(page, ".SH OPTIONS", NULL);
    const struct flag_list flags = flags_expand(verb->flags);
    for (const enum flag *flag = flags.items; *flag; flag++)
        add_term(page, help_flag_usage(console, *flag), help_flag_meaning(console, *flag));
    if (verb->examples) {
        add(page, ".SH EXAMPLES\n.nf", NULL);
        for (rest = span_of(verb->examples); text_next_item(&rest, &line);)
            add_span(page, line);
        add(page, ".fi", NULL);
    }
    add(page, ".SH SEE ALSO\n.BR taskloom (1)", NULL);
}

static bool save(struct cli *cli, struct manual_page *page, const char *name)
{
    const char *path = console_format(page->console, "%s/%s.1", cli_operand(cli, 0), name);
    struct error error;
    const bool saved = page->text.failed ? error_no_memory(&error)
                                         : io_make_directories(cli_operand(cli, 0), 0755, &error) &&
                                               io_replace_file(path, page->text.data,
                                                               page->text.size, 0644, &error);
    buffer_clear(&page->text);
    return saved || cli_fail(cli, TL_IO, "%s", error.message);
}

void verb_manual(struct cli *cli)
{
    struct manual_page page = {.console = &cli->console};
    write_overview(&page);
    if (!cli_operand(cli, 0)) {
        console_print(&cli->console, "%s", buffer_text(&page.text));
    } else if (save(cli, &page, "taskloom")) {
        for (const struct verb *verb = verbs_all(); verb->name; verb++) {
            write_verb(&page, verb);
            if (!save(cli, &page, page_name(&cli->console, verb)))
                break;
        }
    }
    buffer_fini(&page.text);
}
