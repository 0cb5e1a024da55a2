/* Checksummed bytes of any size, as three columns of a row: the bytes themselves or the name of the
 * file that has them, and their checksum. Private to the store. */
#ifndef TASKLOOM_STORE_PAYLOAD_H
#define TASKLOOM_STORE_PAYLOAD_H

#include "store/disk.h"

struct payload {
    struct span small;          /* a copy, when it fits in a row */
    struct store_bytes *pieces; /* otherwise */
    size_t piece_count;
    bool
        is_shared; /* its file is named by its checksum, and so serves every row with these bytes */
    struct span deflated; /* what is stored instead of either, after payload_deflate() */
};

/* On the loop thread. */
void payload_init(struct payload *payload, const struct store_bytes *pieces, size_t count);
void payload_fini(struct payload *payload);

/* On the store's thread, for bytes that repeat themselves. It does nothing where that would save
 * little or take long. */
void payload_deflate(struct payload *payload);

uint64_t payload_checksum(struct span bytes);

/* Writes its file if it needs one, and gives the columns. */
bool payload_write(const struct payload *payload, struct disk *disk, struct parameter columns[3],
                   struct error *error);

/* Reads and checks the payload whose columns start at `column`, into the arena. */
bool payload_read(struct disk *disk, const struct sql_query *query, int column, struct arena *arena,
                  struct span *bytes, struct error *error);

#endif
