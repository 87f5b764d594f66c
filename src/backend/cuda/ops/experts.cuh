// What the kernels of Experts share. A visit is one row's use of one expert, and has the number row * used + slot.
//
// All ways through the op add in one order, so that a row's bits do not depend on its company: a chunk from zero, the
// chunks in turn, and then the row's experts from the largest logit down.
#pragma once

#include "backend/cuda/matmul/direct_block.cuh"

namespace silt::cuda {

// One of an expert's matrices, within those of all.
struct ExpertMatrix {
  Matrix all;
  int first_tile;
  int tile_step;  // from one expert to the next
  int rows;

  __device__ int tile(int expert, int index) const { return first_tile + expert * tile_step + index; }
};

struct MoeParams {
  Input input;
  const float* logits;
  float* choices;  // by visit
  float* weights;  // by visit
  ExpertMatrix gate_and_up[2];
  ExpertMatrix down;
  int count;
  int used;
  bool normalized;

  __host__ __device__ int assignments() const { return input.rows * used; }
  __host__ __device__ int hidden() const { return gate_and_up[0].rows; }
  __device__ const float* logits_of(int row) const { return logits + int64_t{row} * count; }

  // By a warp, whose lanes hold a row's choices by slot. The softmax of any expert is exp(logit - x) * y.
  __device__ float2 softmax(int row, int choice) const {
    const float logit = lane_index() < used ? logits_of(row)[choice] : -INFINITY;
    const float largest = __shfl_sync(all_lanes, logit, 0);
    float total = normalized ? expf(logit - largest) : 0;
    for (int expert = lane_index(); !normalized && expert < count; expert += 32)
      total += expf(logits_of(row)[expert] - largest);
    return {largest, 1 / warp_sum(total)};
  }

  __device__ float probability(int row, int expert, float2 softmax) const {
    return __fmul_rn(expf(logits_of(row)[expert] - softmax.x), softmax.y);
  }
};

MoeParams describe_moe(const Experts& op, Run& run);

// Visits to one expert.
struct AssignmentTile {
  static constexpr int max_assignments = 32;

  int expert;
  int first;        // in Grouping::assignments
  int assignments;  // 0 in the tiles after the last
};

struct Grouping {
  int* assignments;
  AssignmentTile* tiles;
  int tile_count;  // at the most
};

// The gates and ups of many rows, before the norm's factor.
struct GateUp {
  Grouping grouping;
  float* sums;  // [visit, gate or up, hidden]
  const float* squares;
};

// Fills in the weights, and with `choose` the choices as well.
GateUp grouped_gate_up(const MoeParams& op, bool choose, Run& run);

// out = residual + the weighted sum of each row's visits
void combine_assignments(const MoeParams& op, const float* by_assignment, const float* residual, float* out, Run& run);

}  // namespace silt::cuda
