/* The daemon's configuration file. */
#include "fuzz.h"

#include "config/config.h"

#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("config", MFD_CLOEXEC);
    const bool written = io_write_all(fd, data, size);
    assert(written);
    char path[40];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct config config = {0};
    struct error error = {0};
    if (!config_load(&config, (char *const[]){"taskloomd", "--config", path, NULL}, &error))
        check_refusal(&error);
    config_fini(&config);
    io_close(&fd);
    return 0;
}
