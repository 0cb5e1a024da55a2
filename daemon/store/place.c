#include "store/place.h"

#include "base/macros.h"
#include "base/mem.h"

/* Names hold no control characters, so these sort before every name's bytes. An instance's number
 * follows a mark that counts its digits. */
enum {
    MARK_INSIDE = 1,
    MARK_SUFFIX = 2,
    MARK_NUMBER = 3,
    MARK_END = ' ',
};

struct span place_of(struct span path)
{
    if (path.size == 0)
        return (struct span){0};
    char *place = mem_copy(path.data, path.size);
    for (size_t i = 0; i < path.size; i++) {
        if (place[i] == '/')
            place[i] = MARK_INSIDE;
        else if (place[i] == ':')
            place[i] = MARK_SUFFIX;
        else if (place[i] == '[')
            place[i] = (char)MIN(MARK_NUMBER + strspn(&place[i + 1], "0123456789"), MARK_END - 1);
    }
    return (struct span){place, path.size};
}

bool place_is_within(struct span place, struct span outer)
{
    if (outer.size == 0)
        return true;
    if (place.size < outer.size || memcmp(place.data, outer.data, outer.size) != 0)
        return false;
    return place.size == outer.size || (unsigned char)place.data[outer.size] < MARK_END;
}
