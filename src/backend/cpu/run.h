// What the CPU's ops share, and the ops themselves.
#pragma once

#include <algorithm>
#include <cmath>

#include "backend/cpu/matrix.h"

namespace silt::cpu {

inline constexpr int many_threads = 8;

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

inline float inverse_rms(const Kernels& kernels, const float* x, Norm norm, int count) {
  return 1 / std::sqrt(kernels.dot(x, x, count) / static_cast<float>(count) + norm.epsilon);
}

struct StoredState : State {
  Memory memory;
  size_t bytes = 0;
};

template <class Element>
Element* elements_of(const State* state) {
  return reinterpret_cast<Element*>(static_cast<const StoredState*>(state)->memory.get());
}

struct StoredNeurons : Neurons {
  std::vector<float> gate;
  std::vector<float> up;
  std::vector<float> down;
};

// Shared by a backend's programs, as only one op runs at a time.
struct Workspace {
  Scratch rows;      // an op's preprocessed input
  Scratch partials;  // what one pass of an op leaves for the next
  Scratch blocks;
  Scratch wide_blocks;
  Scratch tasks;
  Scratch threads;
  Scratch expert;  // the values of one expert, on which other ops run
};

// A part of the workspace for each thread.
struct ThreadScratch {
  float* start;
  int64_t size;

  float* operator[](int thread) const { return start + thread * size; }
};

// The context of one batch's run through a graph.
struct Run {
  const Graph& graph;
  const MemoryPlan& plan;
  float* arena;
  const Batch& batch;
  std::span<const int> first_rows;  // of each span, and then the count of rows
  const Kernels& kernels;
  ThreadPool& pool;
  Workspace& workspace;
  std::vector<Sampled>& sampled;
  Type kv_type = Type::f16;

  int rows(Value value) const {
    return graph.shape(value).rows == Rows::tokens ? first_rows.back() : static_cast<int>(batch.outputs.size());
  }
  int width(Value value) const { return graph.width(value); }
  float* row(Value value, int row) const { return arena + plan.offsets[value.id] + int64_t{row} * width(value); }

  int spans() const { return static_cast<int>(batch.spans.size()); }
  int span_of(int row) const {
    return static_cast<int>(std::ranges::upper_bound(first_rows, row) - first_rows.begin()) - 1;
  }
  int longest_span() const { return std::ranges::max(batch.spans, {}, &Span::rows).rows; }

  ThreadScratch thread_scratch(int64_t floats) const {
    const int64_t size = (floats + 31) / 32 * 32;
    return {workspace.threads.get(size * pool.size()), size};
  }

  // Calls body(row, thread) for each row of the value, in tasks that are large enough to be worth sharing.
  template <class Body>
  void each_row(Value value, const Body& body) const {
    const int count = rows(value);
    const int step = round_up(divide_up(4096, width(value)), input_tile);
    pool.run(divide_up(count, step), [&](int task, int thread) {
      for (int row = task * step; row < std::min(count, (task + 1) * step); ++row) body(row, thread);
    });
  }

  void normalize(const float* x, Norm norm, float* out, int count) const;
  void normalize_backward(const float* x, Norm norm, const float* d_out, float* d_x,
                          int count) const;  // d_x may be d_out
};

void run(const Run& run, const Embed& op);
void run(const Run& run, const RmsNorm& op);
void run(const Run& run, const Linear& op);
void run(const Run& run, const Glu& op);
void run(const Run& run, const Add& op);
void run(const Run& run, const Select& op);
void run(const Run& run, const Attention& op);
void run(const Run& run, const DeltaNet& op);
void run(const Run& run, const Pocket& op);
void run(const Run& run, const Sample& op);
void run(const Run& run, const CrossEntropy& op);
void run(const Run& run, const LinearBackward& op);
void run(const Run& run, const RmsNormBackward& op);
void run(const Run& run, const GluBackward& op);
void run(const Run& run, const SelectBackward& op);
void run(const Run& run, const AttentionBackward& op);
void run(const Run& run, const DeltaNetBackward& op);
void run(const Run& run, const SelectBlocks& op);
void run(const Run& run, const Experts& op);
void run(const Run& run, const StreamNorm& op);
void run(const Run& run, const Silu& op);
void run(const Run& run, const ReadStreams& op);
void run(const Run& run, const WriteStreams& op);
void run(const Run& run, const MatchStreams& op);
void run(const Run& run, const EmbedNgrams& op);
void run(const Run& run, const DilatedConvolution& op);
void run(const Run& run, const ExpertsBackward& op);
void run(const Run& run, const StreamNormBackward& op);
void run(const Run& run, const SiluBackward& op);
void run(const Run& run, const ReadStreamsBackward& op);
void run(const Run& run, const WriteStreamsBackward& op);
void run(const Run& run, const LayerNorm& op);
void run(const Run& run, const Gelu& op);
void run(const Run& run, const BidirectionalAttention& op);

}  // namespace silt::cpu
