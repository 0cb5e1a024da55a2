// Taskflow, with pinned workers. Graphs run by corun() from a worker, which wakes nobody to start
// or to report the end.
#include "harness/runtime.h"

#include <taskflow/taskflow.hpp>

namespace
{

struct Pinner : tf::WorkerInterface {
    explicit Pinner(const int *cpus) : cpus(cpus)
    {
    }
    void scheduler_prologue(tf::Worker &worker) override
    {
        runtime_pin(cpus[worker.id()]);
    }
    void scheduler_epilogue(tf::Worker &, std::exception_ptr) override
    {
    }
    const int *cpus;
};

void *open(const runtime_options *options)
{
    return new tf::Executor(options->threads, tf::make_worker_interface<Pinner>(options->cpus));
}

void host(void *self, void (*function)(void *), void *argument)
{
    static_cast<tf::Executor *>(self)->async([=] { function(argument); }).get();
}

void *build(void *, const shape *shape, workload *work)
{
    auto *flow = new tf::Taskflow;
    std::vector<tf::Task> tasks(shape->count);
    runtime_build(
        shape, [&](uint32_t task) { tasks[task] = flow->emplace([=] { work->body(work, task); }); },
        [&](uint32_t parent, uint32_t task) { tasks[parent].precede(tasks[task]); });
    return flow;
}

void run(void *self, void *graph)
{
    static_cast<tf::Executor *>(self)->corun(*static_cast<tf::Taskflow *>(graph));
}

void drop(void *, void *graph)
{
    delete static_cast<tf::Taskflow *>(graph);
}

} // namespace

const runtime bench_runtime = {open, host, build, run, drop, nullptr};
