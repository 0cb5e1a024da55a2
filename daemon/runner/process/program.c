#include "runner/process/program.h"

void program_candidates(struct buffer *paths, const char *name, const char *search)
{
    const char *folder = search ? search : "/usr/local/bin:/usr/bin:/bin";
    if (strchr(name, '/'))
        folder = "";
    for (bool more = *name != '\0'; more;) {
        const char *end = strchrnul(folder, ':');
        buffer_append(paths, folder, (size_t)(end - folder));
        buffer_append_text(paths, end > folder ? "/" : "");
        buffer_append(paths, name, strlen(name) + 1);
        more = *end == ':';
        folder = end + 1;
    }
    buffer_append(paths, "", 1);
}
