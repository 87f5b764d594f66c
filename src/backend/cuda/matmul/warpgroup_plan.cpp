#include "backend/cuda/matmul/warpgroup_plan.h"

namespace silt::cuda {
namespace {

constexpr int cached_operand_rows = 1024;  // of concurrent groups, which must stay in the L2 cache

// Of one chunk in one block, in tenths of a microsecond on an H100.
int chunk_time(int group_rows) { return group_rows == 32 ? 9 : group_rows == 64 ? 11 : 17; }

}  // namespace

WarpgroupPlan plan_warpgroups(const Matmul& matmul, int group_rows, int sm_count) {
  const int groups = ceil_div(matmul.input.rows, group_rows);
  const int chunks = matmul.input.chunks();
  const int item_chunks = matmul.split_rows == matmul.input.rows ? matmul.split_chunks : chunks;
  const int blocks = matmul.sum_columns / worker_rows;
  const int workers = sm_count / worker_blocks;
  const auto plan = [&](int concurrent) {
    const WrapAround schedule(blocks, chunks, item_chunks, workers / concurrent);
    const int waves = ceil_div(groups, concurrent);
    const int time = waves * (schedule.share + 2) * chunk_time(group_rows) + waves * blocks * chunks / workers * 2;
    return WarpgroupPlan{group_rows, groups, concurrent, schedule, time};
  };
  WarpgroupPlan best = plan(1);
  for (int concurrent = 2; concurrent <= std::min(groups, workers); ++concurrent) {
    if (concurrent * group_rows > cached_operand_rows && chunks > 16 && concurrent * blocks > workers) break;
    if (const WarpgroupPlan other = plan(concurrent); other.time <= best.time) best = other;
  }
  return best;
}

int choose_group_rows(const Matmul& matmul, int sm_count) {
  return std::ranges::min({32, 64, 128}, {}, [&](int rows) { return plan_warpgroups(matmul, rows, sm_count).time; });
}

}  // namespace silt::cuda
