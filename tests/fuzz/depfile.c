/* Depfiles: any bytes give a refusal or paths, none of them empty, that are no longer than they. */
#include "fuzz.h"

#include "runner/files/depfile.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer paths = {0};
    struct error error = {0};
    if (!depfile_parse((struct span){(const char *)data, size}, &paths, &error))
        check_refusal(&error);
    assert(paths.size <= size);
    for (size_t at = 0; at < paths.size; at += strlen(paths.data + at) + 1)
        assert(paths.data[at]);
    buffer_fini(&paths);
    return 0;
}
