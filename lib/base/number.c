/* The numbers of text.h. A program that links the client library may have any locale, so no
 * decimal point passes through printf or strtod unexamined. */
#include "base/text.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LONGEST_NUMBER = 400
};

/* number = 0.DIGITS x 10^point */
struct decimal {
    char digits[20];
    int count;
    int point;
};

static struct decimal round_to(double magnitude, int count)
{
    char printed[40];
    (void)snprintf(printed, sizeof printed, "%.*e", count - 1, magnitude);
    struct decimal decimal = {0};
    const char *at = printed;
    for (; *at != 'e'; at++)
        if (*at >= '0' && *at <= '9')
            decimal.digits[decimal.count++] = *at;
    decimal.point = (int)strtol(at + 1, NULL, 10) + 1;
    return decimal;
}

static bool reads_back(const struct decimal *decimal, double magnitude, bool single)
{
    char plain[40];
    (void)snprintf(plain, sizeof plain, "%se%d", decimal->digits, decimal->point - decimal->count);
    return (single ? (double)strtof(plain, NULL) : strtod(plain, NULL)) == magnitude;
}

static struct decimal shortest(double magnitude, bool single)
{
    /* Up to 15 digits (6 for a float) always survive a round trip, unless precision has run out. */
    const bool subnormal = single ? !isnormal((float)magnitude) : !isnormal(magnitude);
    struct decimal decimal = round_to(magnitude, subnormal ? 1 : single ? 6 : 15);
    while (!reads_back(&decimal, magnitude, single))
        decimal = round_to(magnitude, decimal.count + 1);
    while (decimal.count > 1 && decimal.digits[decimal.count - 1] == '0')
        decimal.digits[--decimal.count] = '\0';
    return decimal;
}

static struct short_text spell(double number, bool single)
{
    static const char zeros[] = "0000000000000000";
    struct short_text out;
    const char *sign = signbit(number) && !isnan(number) ? "-" : "";
    if (!isfinite(number)) {
        (void)snprintf(out.text, sizeof out.text, "%s%s", sign, isnan(number) ? "nan" : "inf");
        return out;
    }
    const struct decimal decimal = shortest(fabs(number), single);
    const char *digits = decimal.digits;
    const int point = decimal.point;
    if (point > 16 || point < -3)
        (void)snprintf(out.text, sizeof out.text,
                       "%s%c%s%s"
                       "e%+03d",
                       sign, digits[0], decimal.count > 1 ? "." : "", digits + 1, point - 1);
    else if (point <= 0)
        (void)snprintf(out.text, sizeof out.text, "%s0.%.*s%s", sign, -point, zeros, digits);
    else if (point >= decimal.count)
        (void)snprintf(out.text, sizeof out.text, "%s%s%.*s.0", sign, digits, point - decimal.count,
                       zeros);
    else
        (void)snprintf(out.text, sizeof out.text, "%s%.*s.%s", sign, point, digits, digits + point);
    return out;
}

struct short_text text_real(double number)
{
    return spell(number, false);
}

struct short_text text_real32(float number)
{
    return spell((double)number, true);
}

/* Copies the span as a C string, if it is made of the allowed characters alone. */
static bool copy_number(char copy[LONGEST_NUMBER], struct span text, const char *allowed)
{
    if (text.size == 0 || text.size >= LONGEST_NUMBER)
        return false;
    memcpy(copy, text.data, text.size);
    copy[text.size] = '\0';
    return strspn(copy, allowed) == text.size;
}

bool text_to_integer(struct span text, int64_t *number)
{
    char copy[LONGEST_NUMBER];
    if (!copy_number(copy, text, "+-0123456789"))
        return false;
    char *end = NULL;
    errno = 0;
    *number = strtoll(copy, &end, 10);
    return errno == 0 && !*end;
}

bool text_to_real(struct span text, double *number)
{
    char copy[LONGEST_NUMBER];
    if (!copy_number(copy, text, "+-0123456789.eEinfatyINFATY"))
        return false;
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    char *end = NULL;
    errno = 0;
    *number = strtod_l(copy, &end, plain);
    const bool overflowed = errno == ERANGE && isinf(*number);
    freelocale(plain);
    return !overflowed && !*end;
}
