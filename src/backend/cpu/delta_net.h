// What the forward and backward passes of Gated DeltaNet share. A layer's part of a state is a matrix for each value
// head, as DeltaRule lays it out, and then the conv state [taps - 1][channels], oldest first.
#pragma once

#include <cmath>

#include "backend/cpu/run.h"

namespace silt::cpu {

inline constexpr int max_delta_head_size = 128;
inline constexpr int past_taps = DeltaNet::taps - 1;
inline constexpr float l2_epsilon = 1e-6F;

// The channels of one query, key or value head. They are numbered in that order.
struct Channels {
  int first;
  int count;
  float length;  // after L2 normalisation; 0 for a value head
};

struct DeltaHeads {
  const Run& run;
  const DeltaNet& op;
  float* mixed;  // after the convolution, silu and norm: [head][rows][size]

  DeltaHeads(const Run& run, const DeltaNet& op)
      : run(run), op(op), mixed(run.workspace.rows.get(int64_t{run.rows(op.qkv)} * op.channels())) {}

  int heads() const { return 2 * op.key_heads + op.value_heads; }
  Channels channels(int head) const;
  Channels queries(int value_head) const { return channels(op.key_head(value_head)); }
  Channels keys(int value_head) const { return channels(op.key_heads + op.key_head(value_head)); }
  Channels values(int value_head) const { return channels(2 * op.key_heads + value_head); }

  float* mixed_at(Channels part, int row) const {
    return mixed + int64_t{part.first} * run.rows(op.qkv) + int64_t{row} * part.count;
  }
  float* at(Value value, int row, int head) const { return run.row(value, row) + head * op.value_size; }
  int matrix_size() const { return op.key_size * op.value_size; }
  float* matrix_in(const State* state, int head) const {
    return elements_of<float>(state) + op.state_offset + int64_t{head} * matrix_size();
  }
  float* window_in(const State* state, int tap, Channels part) const {
    return matrix_in(state, op.value_heads) + tap * op.channels() + part.first;
  }

  // What the convolution reads at a row of a span, counted from its first; the rows before it are in the state.
  const float* input(int span, int row, Channels part) const;

  // Writes [the span's rows][part.count].
  void convolve(int span, Channels part, bool silu, float* out) const;

  // Fills this part of `mixed`.
  void mix(int span, Channels part) const;

  float time_step(int row, int head) const { return run.row(op.a, row)[head] + values_of(op.dt_bias)[head]; }
  DeltaGates gates(int row, int head) const;
};

}  // namespace silt::cpu
