/* Shell strings: looking for the files that one names ends soon, and gives whole entries. */
#include "fuzz.h"

#include "base/mem.h"
#include "files/named.h"
#include "runner/shared/file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char environment[] = "HOME=/home\0a=x y*\0b=";
    char *script = mem_copy(data, size);
    struct named named = {0};
    named_find(&named, &(struct fresh_command){.directory = "/work",
                                               .script = script,
                                               .argv = {script, strlen(script) + 1},
                                               .environment = {environment, sizeof environment}});
    struct span words = {named.words.data, named.words.size};
    for (struct file_entry entry; entry_next(&words, &entry);)
        assert(entry.name[0]);
    assert(words.size == 0);
    named_fini(&named);
    free(script);
    return 0;
}
