/* Spool files. A fuzzer can't guess checksums, so the input's records are also sealed as a runner
 * would seal them: a runner is a user's process, and its records are not trusted. */
#include "fuzz.h"

#include "base/macros.h"
#include "runner/shared/spool.h"

#include <sys/mman.h>
#include <unistd.h>

static void parse(const void *bytes, size_t size)
{
    static struct spool_contents contents;
    spool_parse(bytes, size, NULL, &contents);
    for (uint32_t slot = 0; slot < SPOOL_SLOTS; slot++) {
        const struct spool_record *record = &contents.slots[slot];
        assert(record->kind == SPOOL_BLANK ||
               (record->slot == slot && record->note_size <= sizeof record->note));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char sealed[SPOOL_SIZE];
    parse(data, size);
    int fd = memfd_create("spool", MFD_CLOEXEC);
    for (size_t at = 0; at < size; at += sizeof(struct spool_record)) {
        struct spool_record record = {0};
        memcpy(&record, data + at, MIN(size - at, sizeof record));
        record.slot %= SPOOL_SLOTS;
        (void)spool_write(fd, &record);
    }
    parse(sealed, (size_t)MAX(io_read_at(fd, sealed, sizeof sealed, 0), 0));
    io_close(&fd);
    return 0;
}
