#include "base/vec.h"

#include "base/macros.h"
#include "base/pages.h"

#include <malloc.h>
#include <string.h>

bool vec_grow(void *items, size_t *capacity, size_t count, size_t extra, size_t item_size)
{
    size_t needed = 0;
    if (__builtin_add_overflow(count, extra, &needed))
        return false;
    const size_t wanted = MAX(MAX(needed, *capacity * 2), 8);
    void *array = NULL;
    memcpy(&array, items, sizeof array);
    array = reallocarray(array, wanted, item_size);
    if (!array)
        return false;
    if (wanted * item_size >= PAGES_ALWAYS_FRESH / 2)
        pages_prefer_huge(array, malloc_usable_size(array));
    memcpy(items, &array, sizeof array);
    *capacity = wanted;
    return true;
}

bool vec_append_raw(void *items, size_t *count, size_t *capacity, const void *more, size_t extra,
                    size_t item_size)
{
    if (extra == 0)
        return true;
    if (*capacity - *count < extra && !vec_grow(items, capacity, *count, extra, item_size))
        return false;
    char *array = NULL;
    memcpy(&array, items, sizeof array);
    memcpy(array + *count * item_size, more, extra * item_size);
    *count += extra;
    return true;
}
