/* A link's unanswered requests, by id and in the order of sending. A zeroed one is empty, and
 * steady use allocates nothing. */
#ifndef TASKLOOM_CLIENT_LIB_LINK_PENDING_H
#define TASKLOOM_CLIENT_LIB_LINK_PENDING_H

#include "base/vec.h"
#include "link.h"

struct link_slot {
    link_callback *callback; /* NULL when it is free */
    void *data;
    uint32_t id;
    uint32_t older, newer; /* a ring through slot 0; free slots are chained by `newer` */
    bool lost;             /* its connection has gone */
};

struct link_pending {
    VEC(struct link_slot) slots;
    uint32_t first_free;
    size_t count;
};

/* Returns its id, or 0 without memory. Slots may move. */
uint32_t link_pending_add(struct link_pending *pending, link_callback *callback, void *data);
void link_pending_remove(struct link_pending *pending, struct link_slot *slot);

/* These give NULL if there is none. */
struct link_slot *link_pending_find(const struct link_pending *pending, uint32_t id);
struct link_slot *link_pending_oldest(const struct link_pending *pending);

#endif
