#include "peers/taskflow_align.h"

#include "examples/align/tile.h"

#include <algorithm>
#include <chrono>
#include <taskflow/taskflow.hpp>

namespace
{

// A tile replaces the edges of the one above it, and of the one to its left, so that a row and a
// column of edges are all the memory that it needs.
struct wavefront {
    const alignment &input;
    const size_t side = tile_count(input.size);
    std::vector<tile_edges> by_column{side}, by_row{side};

    void fill(size_t row, size_t column)
    {
        tile_fill(input.down, input.size, input.across, input.size, row, column,
                  row ? &by_column[column] : nullptr, column ? &by_row[row] : nullptr,
                  &by_column[column]);
        by_row[row] = by_column[column];
    }

    void build(tf::Taskflow &flow)
    {
        std::vector<tf::Task> latest(side);
        for (uint32_t row = 0; row < side; row++) {
            for (uint32_t column = 0; column < side; column++) {
                tf::Task tile = flow.emplace([this, row, column] { fill(row, column); });
                if (row)
                    tile.succeed(latest[column]);
                if (column)
                    tile.succeed(latest[column - 1]);
                latest[column] = tile;
            }
        }
    }
};

} // namespace

double bench_taskflow_align(const alignment *input, uint32_t threads, int32_t *score)
{
    tf::Executor executor(threads);
    wavefront table{*input};
    tf::Taskflow flow;
    std::chrono::duration<double> elapsed{};
    // The first pass only warms the allocator and the threads.
    for (int pass = 0; pass < 2; pass++) {
        if (!input->again)
            flow.clear();
        const auto began = std::chrono::steady_clock::now();
        if (flow.empty())
            table.build(flow);
        executor.run(flow).get();
        elapsed = std::chrono::steady_clock::now() - began;
    }
    *score = tile_score(&table.by_column.back(), input->size);
    return elapsed.count();
}
