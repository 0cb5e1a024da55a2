#include "base/units.h"

#include "base/clock.h"
#include "base/macros.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

struct unit {
    const char *name;
    uint64_t scale;
};

static const struct unit duration_units[] = {
    {"ns", 1},     {"us", MICROSECOND}, {"µs", MICROSECOND}, {"ms", MILLISECOND},
    {"s", SECOND}, {"sec", SECOND},     {"m", MINUTE},       {"min", MINUTE},
    {"h", HOUR},   {"d", DAY},          {"w", 7 * DAY},      {NULL, 0}};

static const struct unit size_units[] = {
    {"", 1},      {"b", 1},         {"k", KIB},        {"kb", KIB},        {"kib", KIB},
    {"m", MIB},   {"mb", MIB},      {"mib", MIB},      {"g", GIB},         {"gb", GIB},
    {"gib", GIB}, {"t", GIB << 10}, {"tb", GIB << 10}, {"tib", GIB << 10}, {NULL, 0}};

/* Adds amount x scale, unless the sum would not fit in 63 bits. */
static bool add_scaled(uint64_t *total, double amount, uint64_t scale)
{
    const double scaled = amount * (double)scale;
    if (!(scaled >= 0 && scaled + (double)*total < 0x1p63))
        return false;
    *total += scaled < 0x1p52 ? (uint64_t)(scaled + 0.5) : (uint64_t)scaled;
    return true;
}

/* Reads one number and its unit from *text, and adds them to the total. */
static bool take_part(const char **text, const struct unit *units, uint64_t *total)
{
    const struct span number = {*text, strspn(*text, "0123456789.")};
    const char *name = number.data + number.size + strspn(number.data + number.size, " ");
    const size_t length = strcspn(name, "0123456789. ");
    *text = name + length + strspn(name + length, " ");
    double amount = 0;
    if (!text_to_real(number, &amount))
        return false;
    for (const struct unit *unit = units; unit->name; unit++)
        if (strlen(unit->name) == length && strncasecmp(unit->name, name, length) == 0)
            return add_scaled(total, amount, unit->scale);
    return false;
}

bool units_from_seconds(double seconds, uint64_t *nanoseconds, struct error *error)
{
    *nanoseconds = 0;
    return add_scaled(nanoseconds, seconds, SECOND) ||
           error_set(error, ERROR_INVALID, "%s seconds is not between 0 and 292 years",
                     text_real(seconds).text);
}

bool units_parse_duration(const char *text, uint64_t *nanoseconds, struct error *error)
{
    double seconds = 0;
    if (text_to_real(text_trim(span_of(text)), &seconds))
        return units_from_seconds(seconds, nanoseconds, error);
    *nanoseconds = 0;
    for (const char *rest = text + strspn(text, " ");
         take_part(&rest, duration_units, nanoseconds);)
        if (!*rest)
            return true;
    return error_set(error, ERROR_INVALID,
                     "\"%s\" is not a duration; write seconds, or the like of 250ms or 1h30m",
                     text);
}

bool units_parse_size(const char *text, uint64_t *bytes, struct error *error)
{
    const char *rest = text + strspn(text, " ");
    *bytes = 0;
    return (take_part(&rest, size_units, bytes) && !*rest) ||
           error_set(error, ERROR_INVALID,
                     "\"%s\" is not a size; write bytes, or the like of 512M or 2GiB", text);
}

/* With one decimal below 100, unless that decimal is zero. */
static struct short_text spell_scaled(uint64_t amount, uint64_t scale, const char *unit)
{
    struct short_text out;
    const uint64_t tenths = (uint64_t)((double)amount * 10 / (double)scale + 0.5);
    if (tenths >= 1000 || tenths % 10 == 0)
        (void)snprintf(out.text, sizeof out.text, "%" PRIu64 "%s", (tenths + 5) / 10, unit);
    else
        (void)snprintf(out.text, sizeof out.text, "%" PRIu64 ".%" PRIu64 "%s", tenths / 10,
                       tenths % 10, unit);
    return out;
}

struct short_text units_duration(uint64_t nanoseconds)
{
    static const struct unit units[] = {{"d", DAY},    {"h", HOUR},         {"m", MINUTE},
                                        {"s", SECOND}, {"ms", MILLISECOND}, {"us", MICROSECOND},
                                        {"ns", 1}};
    if (nanoseconds == 0)
        return (struct short_text){"0s"};
    const struct unit *unit = units;
    while (unit->scale > nanoseconds)
        unit++;
    if (unit->scale < MINUTE)
        return spell_scaled(nanoseconds, unit->scale, unit->name);
    struct short_text out;
    const uint64_t lesser = nanoseconds % unit->scale / unit[1].scale;
    (void)snprintf(out.text, sizeof out.text, "%" PRIu64 "%s%.0" PRIu64 "%s",
                   nanoseconds / unit->scale, unit->name, lesser, lesser ? unit[1].name : "");
    return out;
}

struct short_text units_size(uint64_t bytes)
{
    static const char *const names[] = {" B", " KiB", " MiB", " GiB", " TiB", " PiB"};
    size_t power = 0;
    while (power + 1 < COUNT_OF(names) && bytes >> (10 * (power + 1)))
        power++;
    return spell_scaled(bytes, UINT64_C(1) << (10 * power), names[power]);
}
