#include "graph/template.h"

bool template_expand(struct buffer *out, const char *text, template_lookup *lookup, void *context)
{
    const char *rest = text;
    for (const char *brace; (brace = strchr(rest, '{'));) {
        buffer_append(out, rest, (size_t)(brace - rest));
        const struct span name = {brace + 1, strcspn(brace + 1, "{}")};
        const bool shell_variable = brace > text && brace[-1] == '$';
        if (name.data[name.size] == '}' && !shell_variable && lookup(context, name, out)) {
            rest = name.data + name.size + 1;
        } else {
            buffer_append(out, "{", 1);
            rest = brace + 1;
        }
    }
    return buffer_append_text(out, rest);
}
