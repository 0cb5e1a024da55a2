/* Growable arrays. A zeroed one is empty. Calls that grow return false without memory, and leave
 * the array as it was. The macros evaluate their `vec` argument more than once.
 *
 *     VEC(int) numbers = {0};
 *     if (!vec_push(&numbers, 7)) ...
 *     vec_each (&numbers, number) total += *number;
 *     vec_fini(&numbers);
 */
#ifndef TASKLOOM_BASE_VEC_H
#define TASKLOOM_BASE_VEC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

#define VEC(type) \
    struct { \
        type *items; \
        size_t count; \
        size_t capacity; \
    }

/* `items` is the address of the array's pointer. */
bool vec_grow(void *items, size_t *capacity, size_t count, size_t extra, size_t item_size);
bool vec_append_raw(void *items, size_t *count, size_t *capacity, const void *more, size_t extra,
                    size_t item_size);

#define vec_item_size(vec) sizeof(__typeof__(*(vec)->items))

/* Makes room for `extra` more items. */
#define vec_reserve(vec, extra) \
    (__builtin_expect((vec)->capacity - (vec)->count >= (size_t)(extra), 1) || \
     vec_grow(&(vec)->items, &(vec)->capacity, (vec)->count, (extra), vec_item_size(vec)))

#define vec_push(vec, ...) \
    __extension__({ \
        const __typeof__(*(vec)->items) vec_new_ = (__VA_ARGS__); \
        const bool vec_room_ = vec_reserve(vec, 1); \
        if (vec_room_) \
            (vec)->items[(vec)->count++] = vec_new_; \
        vec_room_; \
    })

#define vec_append(vec, more, extra) \
    vec_append_raw(&(vec)->items, &(vec)->count, &(vec)->capacity, (more), (extra), \
                   vec_item_size(vec))

#define vec_pop(vec) ((vec)->items[--(vec)->count])
#define vec_last(vec) ((vec)->items[(vec)->count - 1])
/* Fills the gap with the last item. */
#define vec_swap_remove(vec, index) \
    ((vec)->items[index] = (vec)->items[(vec)->count - 1], (void)(vec)->count--)
#define vec_fini(vec) \
    (free((void *)(vec)->items), (vec)->items = NULL, (void)((vec)->count = (vec)->capacity = 0))

/* `item` points to each in turn. The array must not grow meanwhile. */
#define vec_each(vec, item) \
    for (__typeof__(*(vec)->items) *(item) = (vec)->items; \
         (item) && (item) < (vec)->items + (vec)->count; (item)++)

#endif
