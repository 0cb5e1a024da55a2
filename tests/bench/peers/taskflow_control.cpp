// The suite `control` on Taskflow: the tasks of our graphs, as condition tasks and subflows.
#include "peers/taskflow_control.h"

#include <chrono>
#include <taskflow/taskflow.hpp>

namespace
{

double seconds_to_run(uint32_t threads, tf::Taskflow &flow)
{
    tf::Executor executor(threads);
    std::chrono::duration<double> elapsed{};
    const auto timed = [&] {
        const auto began = std::chrono::steady_clock::now();
        executor.corun(flow);
        elapsed = std::chrono::steady_clock::now() - began;
    };
    executor.async(timed).get(); // to warm its allocator
    executor.async(timed).get();
    return elapsed.count();
}

double loop(uint32_t threads, int64_t passes, int64_t *result)
{
    tf::Taskflow flow;
    auto start = flow.emplace([=] { *result = 0; });
    auto add = flow.emplace([=] { ++*result; });
    auto more = flow.emplace([=] { return *result < passes ? 0 : 1; });
    start.precede(add);
    add.precede(more);
    more.precede(add);
    return seconds_to_run(threads, flow);
}

void fib_call(tf::Subflow &flow, int64_t n, int64_t *result)
{
    int64_t n1 = 0, n2 = 0, a = 0, b = 0, value = 0;
    auto small = flow.emplace([=] { return n < 2 ? tf::SmallVector{0} : tf::SmallVector{1, 2}; });
    auto base = flow.emplace([&] { return value = n, 0; });
    auto less1 = flow.emplace([&] { n1 = n - 1; });
    auto less2 = flow.emplace([&] { n2 = n - 2; });
    auto call_a = flow.emplace([&](tf::Subflow &inner) { fib_call(inner, n1, &a); });
    auto call_b = flow.emplace([&](tf::Subflow &inner) { fib_call(inner, n2, &b); });
    auto both = flow.emplace([&] { return value = a + b, 0; });
    auto first = flow.emplace([&] { *result = value; });
    small.precede(base, less1, less2);
    less1.precede(call_a);
    less2.precede(call_b);
    both.succeed(call_a, call_b);
    first.succeed(base, both);
    flow.join();
}

double fib(uint32_t threads, int64_t n, int64_t *result)
{
    tf::Taskflow flow;
    flow.emplace([=](tf::Subflow &inner) { fib_call(inner, n, result); });
    return seconds_to_run(threads, flow);
}

} // namespace

const control_peer bench_control_peer = {loop, fib};
