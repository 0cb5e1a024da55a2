/* What the virtual runners share with the requests for files. */
#ifndef SIM_RUNNERS_INTERNAL_H
#define SIM_RUNNERS_INTERNAL_H

#include "runner/runners.h"
#include "world.h"

struct runners {
    struct runner_events events;
    void *context;
    struct event recovery;
    bool recovered;
    struct list requests; /* of struct file_request */
};

/* False while there is no daemon. */
bool runners_are_present(void);

/* How long a message to or from a runner takes. */
uint64_t runners_delay(void);

void file_requests_abandon_all(struct runners *runners);

#endif
