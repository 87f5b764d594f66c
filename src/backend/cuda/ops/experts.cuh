// What the MoE kernels share. An assignment is a (row, expert) pair, and has the index row * used + slot.
//
// For batch invariance, all paths sum in one order: each chunk from zero, the chunks in sequence, and then the row's
// experts pairwise, as if they were the K splits of one matmul. A chain runs them as that (chain/experts.cuh).
#pragma once

#include "backend/cuda/matmul/direct_block.cuh"
#include "backend/cuda/ops/expert_cache.h"
#include "backend/cuda/ops/routing.cuh"

namespace silt::cuda {

// One of an expert's matrices, within the stack of all experts or in the cache.
struct ExpertMatrix {
  Matrix all;
  int first_tile;
  int tile_step;  // from one expert to the next
  int rows;
  const int* cached_tiles = nullptr;  // by expert, its first tile in the cache; `all` then spans the cache

  __device__ int tile(int expert, int index) const {
    return (cached_tiles != nullptr ? cached_tiles[expert] : first_tile + expert * tile_step) + index;
  }
};

struct MoeParams {
  Input input;
  const float* logits;
  float* choices;  // by assignment
  float* weights;  // by assignment
  ExpertMatrix gate_and_up[2];
  ExpertMatrix down;
  int count;
  int used;
  bool normalized;
  const CachedLayer* cached = nullptr;  // for the host: set if the experts must be fetched after routing

  __host__ __device__ int assignments() const { return input.rows * used; }
  __host__ __device__ int hidden() const { return gate_and_up[0].rows; }
  __device__ const float* logits_of(int row) const { return logits + int64_t{row} * count; }

  __device__ RoutingSoftmax softmax(int row, int choice) const {
    return {logits_of(row), count, used, normalized, choice};
  }
};

MoeParams describe_moe(const Experts& op, Run& run);

// Assignments to one expert.
struct AssignmentTile {
  static constexpr int max_assignments = 32;

  int expert;
  int first;        // in Grouping::assignments
  int assignments;  // 0 in the tiles after the last
};

struct Grouping {
  int* assignments;
  AssignmentTile* tiles;
  int tile_count;  // an upper bound
};

// The gate and up projections of many rows, before the norm's factor.
struct GateUp {
  Grouping grouping;
  float* sums;  // [assignment, gate or up, hidden]
  const float* squares;
};

// Fills in the routing weights, and with `choose` the choices as well.
GateUp grouped_gate_up(const MoeParams& op, bool choose, Run& run);

// out = residual + the weighted sum of each row's assignments
void combine_assignments(const MoeParams& op, const float* by_assignment, const float* residual, float* out, Run& run);

}  // namespace silt::cuda
