// How the warpgroup GEMM covers a matmul. A worker is a cluster of blocks that multiplies 256 rows of weights at a time
// with one group of input rows.
#pragma once

#include "backend/cuda/matmul/matmul.h"
#include "backend/cuda/matmul/wrap_around.h"

namespace silt::cuda {

inline constexpr int worker_blocks = 2;
inline constexpr int worker_rows = worker_blocks * split_block_rows;
inline constexpr int block_warps = split_block_rows / tile_rows;  // that multiply

struct WarpgroupPlan {
  int group_rows;
  int groups;
  int concurrent_groups;  // which share each read of the weights through the L2 cache
  WrapAround schedule;    // of each group
  int time;               // an estimate
};

WarpgroupPlan plan_warpgroups(const Matmul& matmul, int group_rows, int sm_count);

// 32, 64 or 128. No sum depends on it.
int choose_group_rows(const Matmul& matmul, int sm_count);

}  // namespace silt::cuda
