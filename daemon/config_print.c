/* Describes the settings: as help, and as a JSON Schema. */
#include "config_keys.h"

#include "base/buffer.h"
#include "base/mem.h"

#include <jansson.h>

static void describe(const struct config_key *key, struct buffer *text)
{
    buffer_append_text(text, key->help);
    if (key->fallback && key->shared)
        buffer_printf(text, " [%s; with multi-user, %s]", key->fallback, key->shared);
    else if (key->fallback)
        buffer_printf(text, " [%s]", key->fallback);
    else if (key->shared)
        buffer_printf(text, " [with multi-user, %s]", key->shared);
}

static void print_flag(FILE *out, const char *name, const char *placeholder, const char *help)
{
    enum {
        INDENT = 30,
        WIDTH = 80
    };
    int column = fprintf(out, "  --%s %s", name, placeholder ? placeholder : "");
    while (*help) {
        const int length = (int)strcspn(help, " ");
        if (column + 1 + length > WIDTH) {
            (void)fputc('\n', out);
            column = 0;
        }
        column += fprintf(out, "%*s%.*s", column < INDENT ? INDENT - column : 1, "", length, help);
        help += length + (help[length] == ' ');
    }
    (void)fputc('\n', out);
}

void config_print_help(FILE *out)
{
    (void)fputs("Usage: taskloomd [FLAG...]\n\n"
                "Runs task graphs as a service. It stays in the foreground and needs no flags.\n\n",
                out);
    print_flag(out, "config", "FILE", "A JSON file whose keys are the flags of the sections below");
    print_flag(out, "check-config", NULL, "Check the settings, and exit");
    print_flag(out, "config-schema", NULL, "Print that file's JSON Schema");
    print_flag(out, "detach", NULL,
               "Return once it listens, and log to daemon.log in the state directory");
    print_flag(out, "version", NULL, "Print the version");
    print_flag(out, "help", NULL, "Print this");
    for (const struct config_key *key = config_keys; key->name; key++) {
        struct buffer help = {0};
        if (key->section)
            (void)fprintf(out, "\n%s:\n", key->section);
        describe(key, &help);
        print_flag(out, key->name, key->placeholder, buffer_text(&help));
        buffer_fini(&help);
    }
}

static json_t *schema_of_kind(enum config_kind kind)
{
    switch (kind) {
    case CONFIG_SWITCH:
        return json_pack("{s:[ss]}", "type", "boolean", "null");
    case CONFIG_COUNT:
    case CONFIG_SIZE:
        return json_pack("{s:[sss]}", "type", "integer", "string", "null");
    case CONFIG_DURATION:
        return json_pack("{s:[sss]}", "type", "number", "string", "null");
    case CONFIG_LEVEL:
        return json_pack("{s:[ssssn]}", "enum", "error", "warning", "info", "debug");
    case CONFIG_RESOURCES:
        return json_pack("{s:[ssss], s:{s:s, s:i}, s:{s:s}}", "type", "object", "array", "string",
                         "null", "additionalProperties", "type", "integer", "minimum", 0, "items",
                         "type", "string");
    default:
        return json_pack("{s:[ss], s:i}", "type", "string", "null", "minLength", 1);
    }
}

static json_t *schema_of_key(const struct config_key *key)
{
    json_t *schema = mem_must(schema_of_kind(key->kind));
    struct buffer text = {0};
    describe(key, &text);
    buffer_append_text(&text, key->live ? ". A reload applies it." : ". It needs a restart.");
    json_object_set_new(schema, "description", json_string(buffer_text(&text)));
    buffer_fini(&text);
    if (key->kind == CONFIG_DURATION)
        json_object_set_new(schema, "minimum", json_integer(0));
    if (key->kind == CONFIG_COUNT || key->kind == CONFIG_SIZE) {
        json_object_set_new(schema, "minimum", json_integer((json_int_t)key->least));
        if (key->most)
            json_object_set_new(schema, "maximum", json_integer((json_int_t)key->most));
    }
    return schema;
}

void config_print_schema(FILE *out)
{
    json_t *properties = json_pack("{s:{s:s}}", "$schema", "type", "string");
    json_t *patterns = json_pack("{s:{s:s}}", "^//", "description", "A comment.");
    for (const struct config_key *key = config_keys; key->name; key++) {
        json_object_set_new(properties, key->name, schema_of_key(key));
        char *alias = mem_printf("^%s$", key->name);
        if (strchr(alias, '-')) {
            for (char *each = alias; (each = strchr(each, '-'));)
                *each = '_';
            json_object_set_new(patterns, alias,
                                json_pack("{s:s+}", "$ref", "#/properties/", key->name));
        }
        free(alias);
    }
    json_t *root = mem_must(json_pack(
        "{s:s, s:s, s:s, s:s, s:o, s:o, s:b}", "$schema",
        "https://json-schema.org/draft/2020-12/schema", "title", "taskloomd configuration",
        "$comment", "Printed by taskloomd --config-schema.", "type", "object", "properties",
        properties, "patternProperties", patterns, "additionalProperties", 0));
    (void)json_dumpf(root, out, JSON_INDENT(2));
    (void)fputc('\n', out);
    json_decref(root);
}
