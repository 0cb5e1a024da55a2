/* Fills a command's parameters and `each` variables into its arguments and paths. */
#ifndef TASKLOOM_ENGINE_EXPAND_H
#define TASKLOOM_ENGINE_EXPAND_H

#include "base/units.h"
#include "engine/engine.h"

/* Linux's MAX_ARG_STRLEN with 4 KiB pages: the most that one argument or variable may take. */
#define LONGEST_STRING (128 * KIB)

/* Appends `text` with each {name} replaced. One whose value has no text, or is too long for any
 * command, stays as it is. False without memory. */
bool effect_expand(const struct effect *effect, const char *text, struct buffer *out);

#endif
