/* Chooses among the claimants and the heads of the classes. */
#include "base/mem.h"
#include "policy/internal.h"

struct policy *policy_create(void)
{
    return mem_new(struct policy);
}

void policy_destroy(struct policy *policy)
{
    if (!policy)
        return;
    map_fini(&policy->users);
    free(policy);
}

struct policy_job *policy_job_create(struct policy *policy, uint32_t user)
{
    struct policy_job *job = mem_new(struct policy_job);
    job->policy = policy;
    job->share.served = ++policy->stamp;
    job->user = map_get(&policy->users, MAP_ID(user));
    if (!job->user) {
        job->user = mem_new(struct policy_user);
        job->user->id = user;
        job->user->share = job->share;
        mem_check(map_put(&policy->users, MAP_ID(user), job->user));
    }
    job->user->jobs++;
    return job;
}

void policy_job_destroy(struct policy_job *job)
{
    if (!job)
        return;
    if (--job->user->jobs == 0)
        free(map_remove(&job->policy->users, MAP_ID(job->user->id)));
    free(job);
}

/* A claimant has been passed over once, so only a higher priority goes before it. */
static bool goes_first(const struct policy_request *request, const struct policy_request *best)
{
    if (!best)
        return true;
    if (best->claim || request->claim)
        return request->priority > best->priority;
    return order_before(request, best);
}

static struct policy_request *choose(const struct policy *policy, const struct policy_node *node)
{
    struct policy_request *best = NULL;
    list_each (&node->claims, claim, struct policy_claim, link) {
        if (goes_first(claim->request, best) && node_admits(node, claim->request, NULL))
            best = claim->request;
    }
    for (struct policy_request *head = NULL; (head = order_next_head(policy, node, head));) {
        if (goes_first(head, best) && node_admits(node, head, NULL))
            best = head;
    }
    return best;
}

struct policy_request *policy_next(struct policy *policy, struct policy_node *node)
{
    struct policy_request *best = choose(policy, node);
    if (!best)
        return NULL;
    for (struct policy_request *head = NULL; (head = order_next_head(policy, node, head));) {
        if (!head->queue->lane->class->claim && head->length <= node->time_left &&
            order_before(head, best) && !node_admits(node, head, NULL) &&
            policy_excess(head->demand, &node->capacity) == POLICY_DIMENSIONS)
            claim_create(node, head);
    }
    order_remove(best);
    node_grant(node, best, NULL);
    order_charge(best, true);
    return best;
}

bool policy_has_work(const struct policy *policy, const struct policy_node *node)
{
    return order_next_head(policy, node, NULL) != NULL;
}

void policy_adopt(struct policy_job *job, struct policy_request *request, struct policy_node *node,
                  const uint32_t *indices)
{
    request->job = job;
    node_grant(node, request, indices);
    order_charge(request, true);
}

void policy_remove(struct policy_request *request)
{
    if (request->queue) {
        order_remove(request);
    } else if (request->node) {
        node_release(request);
        order_charge(request, false);
    }
}

struct policy_wait policy_explain(const struct policy_request *request,
                                  const struct policy_node *node)
{
    struct policy_wait wait = {.reason = POLICY_WAITS_FOR_RESUME};
    if (!request->job->paused)
        (void)node_admits(node, request, &wait);
    return wait;
}
