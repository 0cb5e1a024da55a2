/* What the files of lib/policy share: order.c ranks waiting requests, node.c accounts for grants
 * and claims, and policy.c decides. */
#ifndef TASKLOOM_POLICY_INTERNAL_H
#define TASKLOOM_POLICY_INTERNAL_H

#include "base/map.h"
#include "policy/policy.h"

struct policy {
    struct list classes; /* those with a request that may start */
    struct map users;
    uint64_t stamp; /* counts events, so that they can be put in order */
};

/* Of two shares, the one that holds less goes first, and then the one served longer ago. */
struct policy_share {
    uint64_t held;
    uint64_t served;
};

struct policy_user {
    uint32_t id;
    size_t jobs;
    struct policy_share share;
    struct list lanes;
};

struct policy_job {
    struct policy *policy;
    struct policy_user *user;
    struct policy_share share;
    struct list queues;
    bool paused;
    bool borrower;
};

struct policy_class_key {
    uint64_t site;
    uint8_t magnitude[POLICY_DIMENSIONS];
    uint8_t length;
    bool borrower;
};

/* Waiting requests sit in three levels of heaps: a class holds a lane for each user, a lane holds
 * a queue for each job, and a queue holds requests. None is ever empty. */
struct policy_class {
    struct policy_class_key key;
    struct list link;
    struct heap lanes;
    struct policy_claim *claim; /* a class has one at most */
};

struct policy_lane {
    struct policy_class *class;
    struct heap_node position;
    struct list link;
    struct heap queues;
};

struct policy_queue {
    struct policy_class_key key;
    struct policy_lane *lane; /* NULL while the job is paused */
    struct heap_node position;
    struct list link;
    struct heap requests;
    struct policy_claim *claim; /* its class's, if the claimant is in this queue */
};

struct policy_claim {
    struct list link;
    struct policy_request *request;
    struct policy_node *node;
    uint64_t sequence;
    struct policy_amounts earlier; /* what is still held by grants older than the claim */
};

struct policy_index {
    uint32_t holders;
    uint32_t lenders;
};

struct policy_node {
    uint64_t site;
    uint32_t user;
    uint64_t time_left;
    struct policy_amounts capacity;
    struct policy_amounts used;
    struct policy_amounts lent;
    struct policy_amounts borrowed;
    struct policy_index *indices[POLICY_DIMENSIONS];
    struct list claims; /* oldest first */
};

bool order_before(const struct policy_request *a, const struct policy_request *b);
/* The first request of each class that may run at the node's site, in turn. NULL starts and ends.
 */
struct policy_request *order_next_head(const struct policy *policy, const struct policy_node *node,
                                       const struct policy_request *previous);
void order_remove(struct policy_request *request);
/* Counts a grant, or its end, towards the shares of the request's job and user. */
void order_charge(const struct policy_request *request, bool granted);

/* Whether the request may start on the node now. If not, `wait` says why, unless it is NULL. */
bool node_admits(const struct policy_node *node, const struct policy_request *request,
                 struct policy_wait *wait);
/* With NULL `indices` it chooses them. */
void node_grant(struct policy_node *node, struct policy_request *request, const uint32_t *indices);
void node_release(struct policy_request *request);

void claim_create(struct policy_node *node, struct policy_request *request);
/* NULL is fine. */
void claim_destroy(struct policy_claim *claim);

#endif
