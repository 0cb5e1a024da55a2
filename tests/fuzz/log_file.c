/* Log files, and the records that say where a log is: what is delivered is what the file has, and
 * a log that is said to be whole matches its checksum. It works in the current directory. */
#include "fuzz.h"

#include "runner/shared/log.h"

#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct runner_log log;
    if (size < sizeof log)
        return 0;
    memcpy(&log, data, sizeof log);
    data += sizeof log;
    size -= sizeof log;
    log.job = log.file = 2;
    struct error error = {0};
    int fd = runner_log_create(".", log.job, log.file, &error);
    const bool written = fd >= 0 && io_write_at(fd, data, size, 0);
    assert(written);
    io_close(&fd);

    struct runner_log_cursor cursor = {0};
    struct checksum sum = {0};
    bool whole = true;
    while (whole && cursor.position < log.size) {
        char piece[100];
        size_t count = 0;
        const uint64_t at = log.offset + cursor.position;
        whole = runner_log_read(".", &log, &cursor, piece, sizeof piece, &count, &error);
        assert(count ? at + count <= size && memcmp(piece, data + at, count) == 0 : !whole);
        checksum_add(&sum, piece, count);
    }
    if (!whole)
        check_refusal(&error);
    assert(!whole || !log.size || !log.checked || checksum_value(&sum) == log.checksum);
    (void)unlink(runner_log_path(".", log.job, log.file).text);
    return 0;
}
