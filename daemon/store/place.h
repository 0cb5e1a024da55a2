/* A place is a task's path in a form whose bytes sort as people expect: fit[2] before fit[10], and
 * a task directly before what is inside it. Private to the store. */
#ifndef TASKLOOM_STORE_PLACE_H
#define TASKLOOM_STORE_PLACE_H

#include "base/buffer.h"

/* Free its data. An empty path has no data. */
struct span place_of(struct span path);

/* Whether `place` is `outer` or lies inside it. Everything lies inside the empty place. */
bool place_is_within(struct span place, struct span outer);

#endif
