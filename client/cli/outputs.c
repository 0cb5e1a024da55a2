#include "cli/outputs.h"

#include "base/io.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* For a terminal: line by line, with control characters spelt out. */
static void print_safely(struct console *console, struct span text)
{
    for (size_t start = 0, at = 0; at <= text.size; at++) {
        if (at < text.size && text.data[at] != '\n' && text.data[at] != '\t')
            continue;
        text_escape(&console->out, text.data + start, at - start);
        buffer_append(&console->out, text.data + at, at < text.size);
        start = at + 1;
    }
    console_flush(console);
    console_end_line(console, &console->results);
}

void outputs_print_json(struct cli *cli, tl_value value)
{
    char *json = tl_value_json(value);
    if (json)
        console_print(&cli->console, "%s\n", json);
    else
        (void)cli_no_memory(cli);
    free(json);
    console_flush(&cli->console);
}

void outputs_print_value(struct cli *cli, tl_value value)
{
    struct console *console = &cli->console;
    if (value.type != TL_BYTES) {
        outputs_print_json(cli, value);
    } else if (console->results.terminal) {
        print_safely(console, (struct span){value.data, value.size});
    } else {
        console_flush(console);
        console_write(console, &console->results, value.data, value.size);
    }
}

static bool is_saved(const struct cli *cli, const char *name)
{
    vec_each (&cli->arguments.flags, given) {
        if (given->flag == FLAG_OUTPUT && flag_names(given, name))
            return true;
    }
    return false;
}

void outputs_print(struct cli *cli, tl_reply *reply)
{
    const tl_report *report = tl_report_of(reply);
    struct console *console = &cli->console;
    for (size_t i = 0; i < report->output_count && !cli_has(cli, FLAG_JSON); i++) {
        const tl_named *output = &report->outputs[i];
        if (output->value.type == TL_NONE || is_saved(cli, output->name))
            continue;
        console_end_line(console, &console->results);
        if (report->output_count > 1)
            console_print(console, "%s: ", console_safe(console, output->name));
        outputs_print_value(cli, output->value);
        if (report->output_count > 1)
            console_end_line(console, &console->results);
    }
}

bool outputs_save_value(struct cli *cli, tl_value value, const char *path)
{
    if (value.type != TL_BYTES || cli_is_npy(path)) {
        tl_error error;
        return tl_npy_save(value, path, &error) || cli_fail(cli, TL_IO, "%s", error.message);
    }
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd >= 0 && !io_write_all(fd, value.data, value.size))
        io_close(&fd);
    return (fd >= 0 && close(fd) == 0) ||
           cli_fail(cli, TL_IO, "can't write %s: %s", path, strerror(errno));
}

static void refuse_output(struct cli *cli, const tl_report *report, const char *name)
{
    struct nearest nearest = {.wrong = name};
    for (size_t i = 0; i < report->output_count; i++) {
        if (strcmp(report->outputs[i].name, name) != 0)
            nearest_offer(&nearest, report->outputs[i].name);
    }
    cli_complain(cli, TL_NOT_FOUND, "--output: no output \"%s\" was made%s", name,
                 nearest_hint(&nearest));
}

void outputs_save(struct cli *cli, tl_reply *reply)
{
    vec_each (&cli->arguments.flags, given) {
        const char *name = NULL;
        const char *path = NULL;
        if (given->flag != FLAG_OUTPUT || !cli_split(cli, given, &name, &path))
            continue;
        const tl_value value = tl_output(reply, name);
        if (value.type != TL_NONE)
            outputs_save_value(cli, value, path);
        else if (tl_result(reply) == TL_OK)
            refuse_output(cli, tl_report_of(reply), name);
    }
}
