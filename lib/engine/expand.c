#include "engine/expand.h"

#include "base/macros.h"
#include "graph/template.h"

static bool look_up(void *context, struct span name, struct buffer *out)
{
    const struct effect *effect = context;
    for (uint32_t i = effect->binding_count; i-- > 0;) {
        if (span_equal(name, span_of(effect->bindings[i].name))) {
            const struct value_view view = value_view_of(&effect->bindings[i].value);
            return view.type != VALUE_NONE && view.type != VALUE_OPAQUE &&
                   view_count(&view) < LONGEST_STRING && view_append_text(out, &view);
        }
    }
    return false;
}

bool effect_expand(const struct effect *effect, const char *text, struct buffer *out)
{
    return template_expand(out, text, look_up, unconst(effect));
}
