#include "runner/shared/file.h"

/* An entry is its kind with these bits, the parts that they announce, and its name with a NUL. */
enum {
    HAS_PRINT = 0x80,
    HAS_INODE = 0x40,
};

_Static_assert(sizeof(struct fingerprint) == 32, "stored records hold it as it is");

void entry_append(struct buffer *list, const struct file_entry *entry)
{
    const bool has_print =
        memcmp(&entry->print, &(struct fingerprint){0}, sizeof entry->print) != 0;
    const bool has_inode = entry->inode.identity != 0;
    const uint8_t first =
        (uint8_t)(entry->kind | (has_print ? HAS_PRINT : 0) | (has_inode ? HAS_INODE : 0));
    const size_t name_size = strlen(entry->name) + 1;
    char *start = buffer_reserve(list, 1 + sizeof entry->print + sizeof entry->inode + name_size);
    if (!start)
        return;
    char *at = mempcpy(start, &first, 1);
    if (has_print)
        at = mempcpy(at, &entry->print, sizeof entry->print);
    if (has_inode)
        at = mempcpy(at, &entry->inode, sizeof entry->inode);
    buffer_commit(list, (size_t)((char *)mempcpy(at, entry->name, name_size) - start));
}

static bool take_bytes(struct span *rest, void *to, size_t size)
{
    if (rest->size < size)
        return false;
    memcpy(to, rest->data, size);
    *rest = (struct span){rest->data + size, rest->size - size};
    return true;
}

bool entry_next(struct span *list, struct file_entry *entry)
{
    uint8_t first;
    *entry = (struct file_entry){0};
    if (!take_bytes(list, &first, 1) ||
        (first & HAS_PRINT && !take_bytes(list, &entry->print, sizeof entry->print)) ||
        (first & HAS_INODE && !take_bytes(list, &entry->inode, sizeof entry->inode)))
        return false;
    const char *end = memchr(list->data, '\0', list->size);
    if (!end)
        return false;
    entry->kind = first & (HAS_INODE - 1);
    entry->name = list->data;
    *list = (struct span){end + 1, list->size - (size_t)(end + 1 - list->data)};
    return true;
}

void block_append(struct buffer *out, const void *bytes, size_t size)
{
    buffer_append(out, &(uint64_t){size}, sizeof(uint64_t));
    if (size)
        buffer_append(out, bytes, size);
}

struct span block_next(struct span *rest)
{
    uint64_t size;
    if (!take_bytes(rest, &size, sizeof size) || size > rest->size) {
        rest->size = 0;
        return (struct span){"", 0};
    }
    const struct span block = {rest->data, size};
    *rest = (struct span){rest->data + size, rest->size - size};
    return block;
}

bool block_read(struct span *rest, void *head, size_t size)
{
    struct span block = block_next(rest);
    return block.size == size && take_bytes(&block, head, size);
}
