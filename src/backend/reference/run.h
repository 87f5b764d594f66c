// What the reference kernels share, and the kernels themselves.
#pragma once

#include <cmath>

#include "backend/backend.h"
#include "base/thread_pool.h"

namespace silt::reference {

using Row = std::span<double>;
using ConstRow = std::span<const double>;
using Vector = std::vector<double>;

struct StoredWeight : Weight {
  HostTensor tensor;
  std::vector<float> values;  // of Use::parameters
};

struct StoredState : State {
  Vector values;
};

struct StoredNeurons : Neurons {
  std::vector<float> gate;
  std::vector<float> up;
  std::vector<float> down;
};

inline const HostTensor& tensor_of(const Weight* weight) { return static_cast<const StoredWeight*>(weight)->tensor; }
inline std::span<const float> values_of(const Weight* weight) {
  return static_cast<const StoredWeight*>(weight)->values;
}

struct Rounding {
  bool cache;
  bool probabilities;
};

// The context of one batch's run through a graph.
struct Run {
  const Graph& graph;
  const MemoryPlan& plan;
  double* arena;
  const Batch& batch;
  ThreadPool& pool;
  Rounding rounding;
  std::vector<Sampled>& sampled;

  int rows(Value value) const {
    return graph.shape(value).rows == Rows::tokens ? batch.rows() : static_cast<int>(batch.outputs.size());
  }
  Row all(Value value) const { return part(value, 0, 0, int64_t{rows(value)} * graph.width(value)); }
  Row row(Value value, int row) const { return part(value, row, 0, graph.width(value)); }
  Row part(Value value, int row, int column, int64_t size) const {
    return {arena + plan.offsets[value.id] + int64_t{row} * graph.width(value) + column, static_cast<size_t>(size)};
  }

  // Calls body(span, its first row).
  template <class Body>
  void each_span(const Body& body) const {
    int first = 0;
    for (const Span& span : batch.spans) {
      body(span, first);
      first += span.rows;
    }
  }
};

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double silu(double x) { return x * sigmoid(x); }
inline double silu_derivative(double x) { return sigmoid(x) * (1 + x * (1 - sigmoid(x))); }

double dot(ConstRow a, ConstRow b);
void add_scaled(Row to, double scale, ConstRow from);
Vector matrix_row(const Weight* weight, int row);

// The indices of the `count` largest values, in descending order; ties go to the first.
std::vector<int> top_k_indices(ConstRow values, int count);

// `first` is where x's part of the scale begins.
Vector normalize(ConstRow x, Norm norm, size_t first = 0);
Vector normalize_backward(ConstRow x, Norm norm, ConstRow d_out, size_t first = 0);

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

}  // namespace silt::reference
