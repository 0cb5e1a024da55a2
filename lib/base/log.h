/* The daemon's log: one line per event on standard error, with the journal's priority prefix when
 * that is where it goes. Control characters are escaped, so users' text can't forge a line. Any
 * thread.
 */
#ifndef TASKLOOM_BASE_LOG_H
#define TASKLOOM_BASE_LOG_H

#include "base/error.h"

/* The numbers are syslog's. */
enum log_level {
    LOG_LEVEL_ERROR = 3,
    LOG_LEVEL_WARNING = 4,
    LOG_LEVEL_INFO = 6,
    LOG_LEVEL_DEBUG = 7,
};

/* Lines less urgent than `level` are dropped; until this is called, that is debug lines. */
void log_configure(enum log_level level);
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)

#endif
