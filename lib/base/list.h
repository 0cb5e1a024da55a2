/* Intrusive doubly linked lists. The same struct is a list's head and an item's link. Both start
 * zeroed, and neither may move while the list has items.
 */
#ifndef TASKLOOM_BASE_LIST_H
#define TASKLOOM_BASE_LIST_H

#include "base/macros.h"

#include <stdbool.h>

struct list {
    struct list *next;
    struct list *previous;
};

static inline void list_init(struct list *list)
{
    *list = (struct list){0};
}

static inline bool list_empty(const struct list *head)
{
    return !head->next;
}

static inline bool list_linked(const struct list *link)
{
    return link->next != NULL;
}

/* `position` is a link in the list, or its head to insert at the end. */
static inline void list_insert_before(struct list *position, struct list *link)
{
    struct list *previous = position->previous ? position->previous : position;
    *link = (struct list){.next = position, .previous = previous};
    previous->next = link;
    position->previous = link;
}

static inline void list_push_back(struct list *head, struct list *link)
{
    list_insert_before(head, link);
}

static inline void list_push_front(struct list *head, struct list *link)
{
    list_insert_before(head->next ? head->next : head, link);
}

/* Does nothing to a link that is in no list. */
static inline void list_remove(struct list *link)
{
    if (!link->next)
        return;
    const bool last = link->next == link->previous;
    link->previous->next = last ? NULL : link->next;
    link->next->previous = last ? NULL : link->previous;
    list_init(link);
}

/* Moves all of one list to the end of another. */
static inline void list_move_all(struct list *to, struct list *from)
{
    if (list_empty(from))
        return;
    struct list *last = list_empty(to) ? to : to->previous;
    last->next = from->next;
    from->next->previous = last;
    from->previous->next = to;
    to->previous = from->previous;
    list_init(from);
}

static inline void *list_item(const struct list *head, struct list *link, size_t offset)
{
    return link && link != head ? (char *)link - offset : NULL;
}

static inline void *list_take_first(struct list *head, size_t offset)
{
    struct list *link = head->next;
    if (link)
        list_remove(link);
    return list_item(head, link, offset);
}

/* Each yields a `type *`, or NULL when there is none. */
#define list_first(head, type, member) \
    ((type *)list_item(head, (head)->next, offsetof(type, member)))
#define list_last(head, type, member) \
    ((type *)list_item(head, (head)->previous, offsetof(type, member)))
#define list_next(head, item, type, member) \
    ((type *)list_item(head, (item)->member.next, offsetof(type, member)))
#define list_pop_front(head, type, member) ((type *)list_take_first(head, offsetof(type, member)))

/* The body may remove or free `item`, but no other. */
#define list_each(head, item, type, member) \
    for (type *item = list_first(head, type, member), *item##_next = NULL; \
         (item) && (item##_next = list_next(head, item, type, member), true); \
         (item) = item##_next)

#endif
