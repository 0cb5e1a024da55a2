#include "engine/files.h"

#include "base/mem.h"
#include "engine/replay.h"
#include "engine/sweep.h"

/* What is to go on, once the scope's lock has been let go. */
struct file_wakeup {
    void *held;
    uint32_t index;
    bool is_instance;
};

struct file_news {
    struct file_scope *scope;
    graph_words ended; /* nodes whose waiters and children have yet to hear of it */
    VEC(struct file_wakeup) wakeups;
};

static struct file_progress *progress_of(const struct file_scope *scope, uint32_t node)
{
    return &scope->progress.items[node];
}

struct file_place files_place(const struct frame *frame, uint32_t task, uint64_t instance)
{
    struct file_place place = {frame->files->scope, frame->files->first_node + task, instance};
    const struct file_node *node = &place.scope->order->nodes.items[place.node];
    if (instance && node->child_count)
        place.node = node->first_child + (uint32_t)instance - 1;
    return place;
}

/* ---- Passing on that nodes have ended ---- */

static void end_node(struct file_news *news, uint32_t node, uint8_t state)
{
    struct file_progress *progress = progress_of(news->scope, node);
    if (state_has_ended(progress->state))
        return;
    progress->state = state;
    mem_check(vec_push(&news->ended, node));
}

/* A path is left out only if all of its writers are. */
static uint8_t state_of_join(unsigned writers)
{
    if (writers & (STATE_BIT(TASK_FAILED) | STATE_BIT(TASK_SKIPPED)))
        return TASK_FAILED;
    if (writers & STATE_BIT(TASK_CANCELLED))
        return TASK_CANCELLED;
    return writers & STATE_BIT(TASK_SUCCEEDED) ? TASK_SUCCEEDED : TASK_LEFT_OUT;
}

static void end_wait(struct file_news *news, const struct file_wait *wait)
{
    struct file_scope *scope = news->scope;
    const struct file_node *node = &scope->order->nodes.items[wait->to];
    struct file_progress *progress = progress_of(scope, wait->to);
    const uint8_t state = progress_of(scope, wait->from)->state;
    if (wait->kind == WAIT_FOR_FILE || (wait->kind == WAIT_FOR_CONTENTS && state != TASK_LEFT_OUT))
        progress->writers |= (uint8_t)STATE_BIT(state);
    if (--progress->pending || progress->state != TASK_WAITING)
        return;
    if (node->kind == FILE_JOIN) {
        end_node(news, wait->to, state_of_join(progress->writers));
        return;
    }
    const bool is_instance = node->kind == FILE_INSTANCE;
    void *held = is_instance ? progress_of(scope, node->parent)->held : progress->held;
    /* A sweep that has yet to begin is held as a task, by its frame. */
    if (!held || (is_instance && progress_of(scope, node->parent)->state != TASK_RUNNING))
        return;
    progress->state = TASK_RUNNING;
    progress->held = NULL;
    mem_check(vec_push(&news->wakeups, (struct file_wakeup){held, node->index, is_instance}));
}

/* What is inside a node ends with it at the latest. If that succeeded without it, it was left out;
 * but a dry run passes over what would run. Unlocks. */
static void spread(struct run *run, struct file_news *news)
{
    const struct file_order *order = news->scope->order;
    while (news->ended.count) {
        const uint32_t ended = vec_pop(&news->ended);
        const struct file_node *node = &order->nodes.items[ended];
        uint8_t state = progress_of(news->scope, ended)->state;
        if (state == TASK_SUCCEEDED && !(run_attention(run) & ATTEND_DRY))
            state = TASK_LEFT_OUT;
        for (uint32_t i = 0; i < node->child_count; i++)
            end_node(news, node->first_child + i, state);
        for (uint32_t at = node->waiters; at != GRAPH_NONE; at = order->waits.items[at].next_waiter)
            if (order->waits.items[at].kind != WAIT_AS_STAND_IN)
                end_wait(news, &order->waits.items[at]);
    }
    pthread_mutex_unlock(&news->scope->lock);
    /* Waiters are listed newest first, and those that were declared first are to go first. */
    while (news->wakeups.count) {
        const struct file_wakeup wakeup = vec_pop(&news->wakeups);
        if (wakeup.is_instance)
            sweep_offer(NULL, wakeup.held, &wakeup.index, 1);
        else
            run_schedule(run, item_make(ITEM_TASK, wakeup.held, wakeup.index, 0));
    }
    vec_fini(&news->ended);
    vec_fini(&news->wakeups);
}

/* ---- Tasks ---- */

/* Kernels have no files, and nothing waits for them here. */
static bool is_followed(const struct site *site)
{
    return site_task(site)->kind != TASK_KERNEL;
}

uint8_t files_admit(const struct site *site, unsigned *writers)
{
    if (!is_followed(site) && !(run_attention(site->frame->run) & ATTEND_TARGETS))
        return TASK_RUNNING;
    struct file_scope *scope = site->frame->files->scope;
    pthread_mutex_lock(&scope->lock);
    const uint32_t node = files_place(site->frame, site->task, site_instance(site)).node;
    struct file_progress *progress = progress_of(scope, node);
    uint8_t state = TASK_RUNNING;
    if (scope->order->nodes.items[node].unwanted) {
        state = TASK_LEFT_OUT;
    } else if (progress->pending) {
        state = TASK_WAITING;
        progress->held = site->frame;
    } else {
        progress->state = TASK_RUNNING;
        /* The instances of a closed sweep share its node, whose writers it has been judged by. */
        if (!site_instance(site) || scope->order->nodes.items[node].kind == FILE_INSTANCE)
            *writers = progress->writers;
    }
    pthread_mutex_unlock(&scope->lock);
    return state;
}

void files_conclude(const struct site *site, uint8_t state)
{
    if (!is_followed(site))
        return;
    struct file_news news = {.scope = site->frame->files->scope};
    pthread_mutex_lock(&news.scope->lock);
    const struct file_place place = files_place(site->frame, site->task, site_instance(site));
    if (!place.instance || news.scope->order->nodes.items[place.node].kind == FILE_INSTANCE)
        end_node(&news, place.node, state);
    spread(site->frame->run, &news);
}

bool files_offer_instances(struct executor *executor, struct sweep *sweep)
{
    const struct site *site = &sweep->task->site;
    struct file_scope *scope = site->frame->files->scope;
    graph_words ready = {0};
    bool waits = false;
    pthread_mutex_lock(&scope->lock);
    const uint32_t node = files_place(site->frame, site->task, 0).node;
    const struct file_node *nodes = scope->order->nodes.items;
    for (uint32_t i = 0; i < nodes[node].child_count; i++) {
        struct file_progress *progress = progress_of(scope, nodes[node].first_child + i);
        waits |= nodes[nodes[node].first_child + i].waits != GRAPH_NONE;
        if (progress->pending == 0) {
            progress->state = TASK_RUNNING;
            mem_check(vec_push(&ready, i));
        }
    }
    if (waits) {
        sweep_open_queue(sweep);
        progress_of(scope, node)->held = sweep;
    }
    pthread_mutex_unlock(&scope->lock);
    if (waits && ready.count)
        sweep_offer(executor, sweep, ready.items, ready.count);
    vec_fini(&ready);
    return waits;
}

bool files_lost_a_task(const struct frame *frame)
{
    for (uint32_t task = 0; task < frame->unit->task_count; task++)
        if (frame_state(frame, task) == TASK_SKIPPED)
            return true;
    return false;
}

/* ---- Scopes ---- */

static struct file_scope *scope_create(const struct run *run)
{
    struct file_scope *scope = mem_new(struct file_scope);
    pthread_mutex_init(&scope->lock, NULL);
    scope->order = mem_must(file_order_create(run->files.directory ? run->files.directory : "/"));
    return scope;
}

static void scope_destroy(struct file_scope *scope)
{
    vec_each (&scope->claims, claim)
        free(claim->command);
    vec_fini(&scope->claims);
    map_fini(&scope->inner_claims);
    path_index_fini(&scope->claimed);
    vec_fini(&scope->progress);
    file_order_destroy(scope->order);
    pthread_mutex_destroy(&scope->lock);
    free(scope);
}

/* Adds a frame's graph to a scope. */
static bool scope_add(struct file_scope *scope, const struct frame *frame, struct file_part part,
                      struct error *error)
{
    struct file_order *order = scope->order;
    part.program = &frame->unit->plan->program;
    part.graph = frame->unit->index;
    part.params = frame->values;
    struct file_news news = {.scope = scope};
    pthread_mutex_lock(&scope->lock);
    const size_t first_wait = order->waits.count;
    const bool added = file_order_add(order, &part, error);
    while (scope->progress.count < order->nodes.count)
        mem_check(vec_push(&scope->progress, (struct file_progress){0}));
    graph_words over = {0};
    for (size_t at = first_wait; at < order->waits.count; at++) {
        const struct file_wait *wait = &order->waits.items[at];
        if (wait->kind == WAIT_AS_STAND_IN)
            continue;
        progress_of(scope, wait->to)->pending++;
        if (state_has_ended(progress_of(scope, wait->from)->state))
            mem_check(vec_push(&over, (uint32_t)at));
    }
    vec_each (&over, at)
        end_wait(&news, &order->waits.items[*at]);
    vec_fini(&over);
    spread(frame->run, &news);
    return added;
}

static void attach(struct frame *frame, struct file_frame files, uint32_t body)
{
    frame->files = mem_new(struct file_frame);
    *frame->files = files;
    frame->files->first_node = files.scope->order->nodes.items[body].first_child;
}

/* ---- Called frames ---- */

/* Finds the body that the caller's scope has for a frame, and leaves out a switch's other cases.
 * Gives the caller's place, which is closed if that leaves the frame without `files`. */
static struct file_place enter_unfolded(struct frame *frame)
{
    const struct site caller = {frame->parent, frame->task, frame->activity};
    struct file_news news = {.scope = frame->parent->files->scope};
    pthread_mutex_lock(&news.scope->lock);
    const struct file_place place = files_place(caller.frame, caller.task, site_instance(&caller));
    const struct file_node *nodes = news.scope->order->nodes.items;
    for (uint32_t i = 0; i < nodes[place.node].child_count; i++) {
        const uint32_t body = nodes[place.node].first_child + i;
        if (!frame->files && nodes[body].graph == frame->unit->graph && !nodes[body].dead)
            attach(frame, (struct file_frame){news.scope, .part = caller.frame->files->part}, body);
        else
            end_node(&news, body, TASK_LEFT_OUT);
    }
    spread(frame->run, &news);
    return place;
}

bool files_enter(struct frame *frame, struct error *error)
{
    const struct file_frame *outer = frame->parent->files;
    files_leave(frame);
    const struct file_place place = outer ? enter_unfolded(frame) : (struct file_place){0};
    if (frame->files || !frame->unit->graph->has_files)
        return true;
    const uint32_t part = outer ? outer->part : GRAPH_NONE;
    struct file_scope *scope = scope_create(frame->run);
    scope->outer = place;
    if (!scope_add(scope, frame,
                   (struct file_part){.unordered = part < frame->run->files.unordered_parts},
                   error)) {
        scope_destroy(scope);
        return false;
    }
    attach(frame, (struct file_frame){scope, .part = part, .owns_scope = true}, 0);
    return true;
}

void files_leave(struct frame *frame)
{
    if (frame->files && frame->files->owns_scope)
        scope_destroy(frame->files->scope);
    free(frame->files);
    frame->files = NULL;
}

/* ---- Top frames ---- */

/* Whether an earlier part's reader can wait for the part that is being added. A run that has yet to
 * start has all of its additions at once, and goes by what was noted when each came. */
static bool can_wait(void *data, uint32_t node)
{
    struct run *run = data;
    const struct file_scope *scope = run->files.scope;
    const struct file_order *order = scope->order;
    if (run->files.unordered_parts && (order->parts.count <= run->files.unordered_parts ||
                                       node < order->parts.items[run->files.unordered_parts]))
        return false;
    struct buffer name = {0};
    file_order_name(order, node, &name);
    mem_check(buffer_printf(&name, ":%u", run->task_count));
    struct digest fact = {0};
    digest_add(&fact, name.data, name.size);
    buffer_fini(&name);
    if (!run->started)
        return !replay_find_fact(run, fact, NULL);
    if (progress_of(scope, node)->state == TASK_WAITING)
        return true;
    replay_note_fact(run, fact, 0);
    return false;
}

bool files_add_part(struct run *run, struct frame *frame, struct error *error)
{
    if (!frame->unit->graph->has_files)
        return true;
    if (!run->files.scope)
        run->files.scope = scope_create(run);
    struct file_scope *scope = run->files.scope;
    /* Parts without files matter only once a later one has some. */
    const size_t number = run->parts.count - (run->parts.items[0].frame == frame);
    for (size_t i = scope->order->parts.count; i < number; i++)
        if (!scope_add(scope, run->parts.items[i].frame, (struct file_part){.unordered = true},
                       error))
            return false;
    const struct file_part part = {
        .unordered = number < run->files.unordered_parts, .can_wait = can_wait, .data = run};
    if (!scope_add(scope, frame, part, error))
        return false;
    attach(frame, (struct file_frame){scope, .part = (uint32_t)number},
           vec_last(&scope->order->parts));
    if (number == 0 &&
        attributes_find(graph_attributes(frame->unit->graph, GRAPH_WHOLE), KEY_TARGET))
        atomic_fetch_or(&run->attention, ATTEND_TARGETS);
    return true;
}

bool files_begin_run(struct run *run, const struct run_options *options, struct error *error)
{
    if (options->directory)
        run->files.directory = mem_text(options->directory);
    run->files.unordered_parts = options->unordered_parts;
    return files_add_part(run, run->parts.items[0].frame, error);
}

void files_end_run(struct run *run)
{
    vec_each (&run->parts, part)
        files_leave(part->frame);
    if (run->files.scope)
        scope_destroy(run->files.scope);
    free(run->files.directory);
}

const struct file_order *run_file_order(const struct run *run)
{
    return run->files.scope ? run->files.scope->order : NULL;
}
