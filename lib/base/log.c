#include "base/log.h"

#include "base/io.h"
#include "base/text.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* A process has one standard error, so these describe the process. */
static atomic_int threshold = LOG_LEVEL_INFO;
static atomic_bool to_journal;

/* systemd names the journal's stream by device and inode, as a redirection may have replaced it. */
static bool stderr_is_journal(void)
{
    const char *announced = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!announced || fstat(STDERR_FILENO, &status) != 0)
        return false;
    char actual[48];
    (void)snprintf(actual, sizeof actual, "%lu:%lu", (unsigned long)status.st_dev,
                   (unsigned long)status.st_ino);
    return strcmp(announced, actual) == 0;
}

void log_configure(enum log_level level)
{
    threshold = (int)level;
    to_journal = stderr_is_journal();
}

static void append_prefix(struct buffer *line, enum log_level level)
{
    static const char *const labels[] = {[LOG_LEVEL_ERROR] = "error: ",
                                         [LOG_LEVEL_WARNING] = "warning: ",
                                         [LOG_LEVEL_INFO] = "",
                                         [LOG_LEVEL_DEBUG] = "debug: "};
    if (to_journal) {
        buffer_printf(line, "<%d>", (int)level);
        return;
    }
    const time_t now = time(NULL);
    struct tm parts;
    char stamp[32] = "";
    (void)strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &parts));
    buffer_printf(line, "%s %s", stamp, labels[level]);
}

void log_write(enum log_level level, const char *format, ...)
{
    if ((int)level > threshold)
        return;
    const int saved_errno = errno;
    char message[2048] = "";
    va_list list;
    va_start(list, format);
    (void)vsnprintf(message, sizeof message, format, list);
    va_end(list);

    struct buffer line = {0};
    append_prefix(&line, level);
    text_escape(&line, message, strlen(message));
    if (buffer_append_text(&line, "\n"))
        (void)io_write_all(STDERR_FILENO, line.data, line.size);
    buffer_fini(&line);
    errno = saved_errno;
}
