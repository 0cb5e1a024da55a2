// oneTBB's flow graph, with pinned threads and all its nodes in one array.
#include "harness/runtime.h"

#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_scheduler_observer.h>

#include <vector>

namespace
{

using Message = tbb::flow::continue_msg;
#ifdef LIGHTWEIGHT
// A node runs inside the call that makes it ready, so a deep graph overflows the stack.
using Node = tbb::flow::continue_node<Message, tbb::flow::lightweight>;
#else
using Node = tbb::flow::continue_node<Message>;
#endif

struct Arena {
    struct Pinner : tbb::task_scheduler_observer {
        Pinner(tbb::task_arena &arena, const int *cpus) : task_scheduler_observer(arena), cpus(cpus)
        {
            observe(true);
        }
        void on_scheduler_entry(bool) override
        {
            thread_local int pinned = -1;
            int cpu = cpus[tbb::this_task_arena::current_thread_index()];
            if (cpu != pinned)
                runtime_pin(pinned = cpu);
        }
        const int *cpus;
    };

    explicit Arena(const runtime_options *options)
        : arena(static_cast<int>(options->threads)), pinner(arena, options->cpus)
    {
    }
    tbb::task_arena arena;
    Pinner pinner;
};

struct Flow {
    tbb::flow::graph graph;
    std::vector<Node> nodes;
    std::vector<uint32_t> roots;
};

void *open(const runtime_options *options)
{
    return new Arena(options);
}

void host(void *self, void (*function)(void *), void *argument)
{
    static_cast<Arena *>(self)->arena.execute([=] { function(argument); });
}

void *build(void *, const shape *shape, workload *work)
{
    auto *flow = new Flow;
    flow->nodes.reserve(shape->count);
    runtime_build(
        shape,
        [&](uint32_t task) {
            flow->nodes.emplace_back(flow->graph,
                                     [=](const Message &) noexcept { work->body(work, task); });
            if (shape->starts[task] == shape->starts[task + 1])
                flow->roots.push_back(task);
        },
        [&](uint32_t parent, uint32_t task) {
            tbb::flow::make_edge(flow->nodes[parent], flow->nodes[task]);
        });
    return flow;
}

void run(void *, void *graph)
{
    auto *flow = static_cast<Flow *>(graph);
    for (uint32_t root : flow->roots)
        flow->nodes[root].try_put(Message());
    flow->graph.wait_for_all();
}

void drop(void *, void *graph)
{
    delete static_cast<Flow *>(graph);
}

} // namespace

const runtime bench_runtime = {open, host, build, run, drop, nullptr};
