#include "cli/arguments.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"

#include <ctype.h>
#include <stdio.h>

/* What may stand before the verb. */
static const enum flag leading_flags[] = {FLAG_SERVER, FLAG_JSON, FLAG_HELP, FLAG_NONE};

static bool is_flag(const char *word)
{
    /* A lone dash is standard input, and a negative number is a value. */
    return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]) && word[1] != '.';
}

static bool is_choice(const char *const *choices, const char *value)
{
    while (*choices && strcmp(*choices, value) != 0)
        choices++;
    return *choices != NULL;
}

static bool refuse_flag(const struct verb *verb, const enum flag *allowed, struct span word,
                        struct error *error)
{
    char name[64];
    (void)snprintf(name, sizeof name, "%.*s", (int)word.size, word.data);
    struct nearest nearest = {.wrong = name + strspn(name, "-")};
    for (const enum flag *flag = allowed; *flag; flag++)
        nearest_offer(&nearest, flag_spec(*flag).name);
    if (nearest.best && word.size > 2)
        return error_set(error, ERROR_INVALID, "unknown option %s; did you mean --%s?", name,
                         nearest.best);
    return error_set(error, ERROR_INVALID, "unknown option %s%s", name,
                     verb && verb->takes_argv ? "; a command goes after \"--\"" : "");
}

static enum flag find_flag(const enum flag *allowed, struct span word)
{
    for (const enum flag *flag = allowed; *flag; flag++) {
        const struct flag_spec spec = flag_spec(*flag);
        const struct span name = {word.data + 2, word.size - 2};
        const bool is_named = span_equal(name, span_of(spec.name)) ||
                              (spec.key && span_equal(name, span_of(spec.key->name)));
        if (word.data[1] == '-' ? is_named : word.data[1] == spec.letter)
            return *flag;
    }
    return FLAG_NONE;
}

/* Takes the flag at **cursor with its value, and leaves the cursor on the last word used. */
static bool take_flag(struct arguments *arguments, char *const **cursor, struct error *error)
{
    const struct flag_list allowed =
        flags_expand(arguments->verb ? arguments->verb->flags : leading_flags);
    const char *text = **cursor;
    const bool is_long = text[1] == '-';
    const struct span word = {text, is_long ? strcspn(text, "=") : 2};
    const enum flag flag = find_flag(allowed.items, word);
    if (!flag)
        return refuse_flag(arguments->verb, allowed.items, word, error);

    const struct flag_spec spec = flag_spec(flag);
    const char *value = text[word.size] ? text + word.size + is_long : NULL;
    if (value && !spec.value)
        return error_set(error, ERROR_INVALID, "--%s takes no value", spec.name);
    if (!value && spec.value && !spec.value_is_optional) {
        if (!(*cursor)[1] || strcmp((*cursor)[1], "--") == 0)
            return error_set(error, ERROR_INVALID, "--%s needs a value: %s", spec.name, spec.value);
        value = *++*cursor;
    }
    if (value && spec.choices && !is_choice(spec.choices, value))
        return error_set(error, ERROR_INVALID, "--%s can't be \"%s\"; it is one of: %s", spec.name,
                         value, flag_choices(flag).text);
    return vec_push(&arguments->flags, (struct given_flag){flag, value ? value : ""}) ||
           error_no_memory(error);
}

/* Takes the verb's one or two words, and leaves the cursor on the last. */
static bool take_verb(struct arguments *arguments, char *const **cursor, struct error *error)
{
    const char *first = **cursor;
    const char *second = (*cursor)[1];
    struct nearest nearest = {.wrong = first};
    char endings[100] = "";
    for (const struct verb *verb = verbs_all(); verb->name; verb++) {
        const struct span head = {verb->name, strcspn(verb->name, " ")};
        const char *ending = verb->name[head.size] ? verb->name + head.size + 1 : NULL;
        nearest_offer(&nearest, verb->name);
        if (!span_equal(head, span_of(first)))
            continue;
        if (!ending || (second && strcmp(ending, second) == 0)) {
            arguments->verb = verb;
            *cursor += ending != NULL;
            return true;
        }
        const size_t used = strlen(endings);
        (void)snprintf(endings + used, sizeof endings - used, "%s%s", used ? ", " : "", ending);
    }
    if (!*endings)
        return error_set(error, ERROR_INVALID, "unknown verb \"%s\"%s", first,
                         nearest_hint(&nearest));
    if (second && (strcmp(second, "--help") == 0 || strcmp(second, "-h") == 0))
        return true;
    return error_set(error, ERROR_INVALID, "\"%s\" is followed by one of: %s", first, endings);
}

static bool check_operands(const struct arguments *arguments, struct error *error)
{
    const struct verb *verb = arguments->verb;
    if (!verb || arguments_have(arguments, FLAG_HELP))
        return true;
    const int first_form = (int)strcspn(verb->forms, "\n");
    if (arguments->operands.count < (size_t)verb->least)
        return error_set(error, ERROR_INVALID, "%s needs %.*s", verb->name, first_form,
                         verb->forms);
    if (arguments->operands.count > (size_t)verb->most)
        return error_set(error, ERROR_INVALID, "%s did not expect \"%s\"%s", verb->name,
                         arguments_operand(arguments, (size_t)verb->most),
                         verb->takes_argv ? "; a command goes after \"--\"" : "");
    return true;
}

bool arguments_parse(struct arguments *arguments, char *const *words, struct error *error)
{
    *arguments = (struct arguments){0};
    bool only_operands = false;
    for (char *const *cursor = words; *cursor; cursor++) {
        bool taken = true;
        if (!only_operands && arguments->verb && strcmp(*cursor, "--") == 0) {
            if (arguments->verb->takes_argv) {
                arguments->command = cursor + 1;
                break;
            }
            only_operands = true;
        } else if (!only_operands && is_flag(*cursor)) {
            taken = take_flag(arguments, &cursor, error);
        } else if (!arguments->verb) {
            taken = take_verb(arguments, &cursor, error);
        } else {
            taken = vec_push(&arguments->operands, *cursor) || error_no_memory(error);
        }
        if (!taken)
            return false;
    }
    return check_operands(arguments, error);
}

void arguments_fini(struct arguments *arguments)
{
    vec_fini(&arguments->flags);
    vec_fini(&arguments->operands);
}

const char *arguments_value(const struct arguments *arguments, enum flag flag)
{
    const char *value = NULL;
    vec_each (&arguments->flags, given) {
        if (given->flag == flag)
            value = given->value;
    }
    return value;
}

bool flag_names(const struct given_flag *given, const char *name)
{
    return text_starts_with(given->value, name) && given->value[strlen(name)] == '=';
}

bool arguments_count(const struct arguments *arguments, enum flag flag, uint32_t *count,
                     struct error *error)
{
    const char *text = arguments_value(arguments, flag);
    int64_t number = 0;
    if (!text)
        return true;
    if (!text_to_integer(span_of(text), &number) || number < 1 || number > UINT32_MAX)
        return error_set(error, ERROR_INVALID, "--%s needs a whole number from 1, not \"%s\"",
                         flag_spec(flag).name, text);
    *count = (uint32_t)number;
    return true;
}

bool arguments_seconds(const struct arguments *arguments, enum flag flag, double *seconds,
                       struct error *error)
{
    const char *text = arguments_value(arguments, flag);
    uint64_t nanoseconds = 0;
    if (!text)
        return true;
    if (!units_parse_duration(text, &nanoseconds, error))
        return error_prefix(error, "--%s", flag_spec(flag).name);
    *seconds = (double)nanoseconds / SECOND;
    return true;
}
