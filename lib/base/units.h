/* Durations and sizes as people write them. */
#ifndef TASKLOOM_BASE_UNITS_H
#define TASKLOOM_BASE_UNITS_H

#include "base/error.h"
#include "base/text.h"

#include <stdint.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

/* Seconds ("1.5"), or parts in ns, us, ms, s, m, h, d or w ("250ms", "1h30m"). */
bool units_parse_duration(const char *text, uint64_t *nanoseconds, struct error *error);
/* Bytes, or a number and K, M, G or T, with an optional B or iB: all are powers of 1024. */
bool units_parse_size(const char *text, uint64_t *bytes, struct error *error);
/* Refuses what is negative, not a number, or longer than 292 years. */
bool units_from_seconds(double seconds, uint64_t *nanoseconds, struct error *error);

/* Rounded for people: "250ms", "1.5s", "1h30m"; "512 B", "1.5 MiB". */
struct short_text units_duration(uint64_t nanoseconds);
struct short_text units_size(uint64_t bytes);

#endif
