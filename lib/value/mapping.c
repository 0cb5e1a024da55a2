/* Values whose data is a mapped file or memfd. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "base/macros.h"
#include "value/box.h"
#include "value/memfd.h"

/* Below this, reading is cheaper than mapping, and a process may have only so many mappings. */
enum {
    MAP_THRESHOLD = 64 * 1024
};

struct mapping_box {
    struct value_box box;
    struct memfd mapping; /* a file's has no descriptor */
    struct value charge;
};

static void *unmap_box(void *box)
{
    memfd_fini(&((struct mapping_box *)box)->mapping);
    free(box);
    return NULL;
}

static void destroy_mapping(struct value_box *box)
{
    value_release(&((struct mapping_box *)box)->charge);
    box_dispose(box, unmap_box);
}

/* Takes over the mapping, whatever happens. */
static bool adopt(struct value *value, struct memfd *mapping, size_t offset,
                  struct value_view *view, struct error *error)
{
    view->data = (char *)mapping->data + offset;
    struct mapping_box *box = view->size < MAP_THRESHOLD ? NULL : malloc(sizeof *box);
    if (!box) {
        const bool copied = value_from_view(value, view, error);
        memfd_fini(mapping);
        return copied;
    }
    box->mapping = *mapping;
    box->charge = (struct value){0};
    *value = box_init(&box->box, view, unconst(view->data), VALUE_IN_MAPPING, destroy_mapping);
    return true;
}

static bool check_mappable(struct value_view *view, struct error *error)
{
    if (view->type == VALUE_OPAQUE)
        return error_set(error, ERROR_INVALID, "an opaque object can't leave its process");
    return shape_complete(view, error);
}

static bool read_file(struct value *value, int fd, uint64_t offset, const struct value_view *view,
                      struct error *error)
{
    if (!value_create(value, view, error))
        return false;
    const ssize_t got = io_read_at(fd, value_data(value), view->size, offset);
    if (got == (ssize_t)view->size)
        return true;
    const int failure = got < 0 ? errno : EIO;
    value_release(value);
    return error_system(error, failure, "can't read a value from its file");
}

bool value_map_file(struct value *value, int fd, uint64_t offset, const struct value_view *shape,
                    struct error *error)
{
    struct value_view view = *shape;
    struct stat status;
    *value = (struct value){0};
    if (!check_mappable(&view, error))
        return false;
    if (fstat(fd, &status) != 0)
        return error_system(error, errno, "can't read a value from its file");
    if (offset > (uint64_t)status.st_size || view.size > (uint64_t)status.st_size - offset)
        return error_set(error, ERROR_DAMAGED, "a value's file is shorter than its %zu bytes",
                         view.size);
    if (view.size < MAP_THRESHOLD ||
        (shape_is_tensor(&view) && offset % value_type_size(view.type)))
        return read_file(value, fd, offset, &view, error);

    const size_t lead = offset % (size_t)getpagesize();
    struct memfd mapping = {.fd = -1, .size = lead + view.size};
    mapping.data = mmap(NULL, mapping.size, PROT_READ, MAP_PRIVATE, fd, (off_t)(offset - lead));
    if (mapping.data == MAP_FAILED)
        return error_system(error, errno, "can't map a value from its file");
    return adopt(value, &mapping, lead, &view, error);
}

bool value_map_memfd(struct value *value, int fd, const struct value_view *shape,
                     struct error *error)
{
    struct value_view view = *shape;
    struct memfd mapping = {.fd = -1};
    *value = (struct value){0};
    if (check_mappable(&view, error) && memfd_attach(&mapping, fd, view.size, error))
        return adopt(value, &mapping, 0, &view, error);
    memfd_fini(&mapping);
    return false;
}

/* The mapping of the memfd that holds exactly the value's data, or NULL. */
static struct mapping_box *memfd_of(const struct value *value)
{
    struct value_box *root = value->boxed ? box_root(value->as.box) : NULL;
    if (!root || root->storage != VALUE_IN_MAPPING)
        return NULL;
    struct mapping_box *box = (struct mapping_box *)root;
    return box->mapping.fd >= 0 && box->mapping.data == value->as.box->data &&
                   box->mapping.size == value->as.box->size
               ? box
               : NULL;
}

bool value_is_shared(const struct value *value)
{
    return memfd_of(value) != NULL;
}

void value_charge(const struct value *value, struct value charge)
{
    memfd_of(value)->charge = charge;
}

int value_share(const struct value *value, uint64_t *copied, struct error *error)
{
    struct value_view view = value_view_of(value);
    if (!check_mappable(&view, error))
        return -1;
    if (!value_is_shared(value)) {
        *copied += view.size;
        return memfd_from_bytes(view.data, view.size, error);
    }
    const int fd = fcntl(memfd_of(value)->mapping.fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        error_format_system(error, errno, "can't share a value");
    return fd;
}
