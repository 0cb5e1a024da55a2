/* NumPy files: whatever is accepted is a sound tensor, and reads the same once written again. */
#include "fuzz.h"

#include "value/npy.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct npy npy;
    struct error error = {0};
    if (!npy_parse(&npy, data, size, &error)) {
        check_refusal(&error);
        return 0;
    }
    struct value_view view = npy.view;
    void *elements = malloc(view.size + 1);
    view.data = elements;
    if (npy_read(&npy, data, elements, &error)) {
        struct buffer file = {0};
        struct npy again;
        const bool whole = view_check(&view, &error) && npy_append_header(&file, &view, &error) &&
                           buffer_append(&file, elements, view.size) &&
                           npy_parse(&again, file.data, file.size, &error);
        assert(whole && again.view.type == view.type && again.view.size == view.size);
        buffer_fini(&file);
    }
    free(elements);
    return 0;
}
