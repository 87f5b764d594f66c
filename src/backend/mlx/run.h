// What the ops share while they turn one batch into a graph of MLX's lazy arrays, and the ops themselves.
//
// A value is [1, rows, width]. It is F32, except for a matmul's output, which its consumer widens.
#pragma once

#include <mlx/fast.h>
#include <mlx/ops.h>

#include <functional>
#include <map>

#include "backend/mlx/weights.h"

namespace silt::mlx {

inline constexpr int row_axis = 1;

// Arrays never change, so a copy of a state shares them. A layer that is missing is all zeros.
struct RecurrentState : State {
  std::map<int64_t, Arrays> layers;  // by offset
};

// Each is [neurons, width].
struct StoredNeurons : Neurons {
  Arrays gate_up_down;
};

// An elementwise function, which mx::compile fuses into one kernel.
using Elementwise = Arrays (*)(const Arrays&);

// A gate's output is divided by this to become an F16 operand, so that it and a matmul of it may reach a million. A
// fixed scale fuses into the gate's kernel, where a per-row scale would cost three more kernels.
inline constexpr float gated_gain = 16;

template <Elementwise gate>
Arrays narrowed(const Arrays& in) {
  return {mx::astype(gate(in)[0] * (1 / gated_gain), mx::float16)};
}

// Arrays that an op derives from one of its weights, once for a program.
using Constants = std::map<const Weight*, Arrays>;

struct Run {
  const Graph& graph;
  const Batch& batch;
  mx::Dtype operand;  // of matmuls and attention
  Constants& constants;
  std::vector<std::optional<array>> values;  // by Value::id
  std::map<std::pair<const Weight*, int>, Arrays>
      rope_tables;                      // RoPE at this batch's positions, by frequencies and head size
  Arrays states;                        // that this batch has changed
  std::map<int, array> gated_operands;  // by Value::id

  int rows(Value value) const {
    return graph.shape(value).rows == Rows::tokens ? batch.rows() : static_cast<int>(batch.outputs.size());
  }
  const array& stored(Value value) const { return *values[value.id]; }
  array floats(Value value) const { return mx::astype(stored(value), mx::float32); }
  void set(Value value, array content) { values[value.id] = std::move(content); }

  bool in_halves() const { return operand == mx::float16; }

  // Fused only with the GPU's operands: on a CPU, MLX would call a compiler for each kernel.
  Arrays apply(Elementwise function, const Arrays& inputs) const;

  // Sets a value, and its form as an operand. MLX evaluates only the one that is read.
  template <Elementwise gate, class Arrange = std::identity>
  void set_gated(Value value, const Arrays& inputs, Arrange arrange = {}) {
    set(value, arrange(apply(gate, inputs)[0]));
    if (in_halves()) gated_operands.insert_or_assign(value.id, arrange(apply(narrowed<gate>, inputs)[0]));
  }

  // Joins what body(span, its first row) gives for each span.
  template <class Body>
  array join_spans(int axis, const Body& body) const {
    Arrays parts;
    int first = 0;
    for (const Span& span : batch.spans) {
      if (span.rows > 0) parts.push_back(body(span, first));
      first += span.rows;
    }
    return mx::concatenate(std::move(parts), axis);
  }

  // Calls advance(first row, rows, state) with each span's part of the recurrent state, or with `fresh` if it has none.
  enum class Keep : uint8_t { nothing, states };
  array scan_spans(int64_t offset, const Arrays& fresh, Keep keep,
                   const std::function<array(int, int, Arrays&)>& advance);

  // Each tap's weights, of a convolution that is stored as [channels, taps].
  const Arrays& taps_of(const Weight* convolution, int taps);
};

inline array widen(const array& x) { return mx::astype(x, mx::float32); }
inline array silu(const array& x) { return x * mx::sigmoid(x); }
inline array normalize(const array& x, Norm norm) { return mx::fast::rms_norm(x, array_of(norm.scale), norm.epsilon); }
array slice_axis(const array& x, int axis, int first, int count);

// The inputs are the gate and the gated value.
Arrays glu(const Arrays& in);
Arrays sigmoid_gate(const Arrays& in);

// The indices of a row's `count` largest elements, in descending order; ties go to the first.
array top_k_indices(const array& x, int count);

// Vector-Jacobian product: sets the gradient of each of a function's inputs, given the gradient `d_out` of its result.
void differentiate(Run& run, const std::function<array(const Arrays&)>& function, std::initializer_list<Value> inputs,
                   Value d_out, std::initializer_list<Value> gradients);

void run(Run& run, const Embed& op);
void run(Run& run, const RmsNorm& op);
void run(Run& run, const Linear& op);
void run(Run& run, const Glu& op);
void run(Run& run, const Add& op);
void run(Run& run, const Select& op);
void run(Run& run, const Attention& op);
void run(Run& run, const DeltaNet& op);
void run(Run& run, const Pocket& op);
void run(Run& run, const CrossEntropy& op);
void run(Run& run, const LinearBackward& op);
void run(Run& run, const RmsNormBackward& op);
void run(Run& run, const GluBackward& op);
void run(Run& run, const SelectBackward& op);
void run(Run& run, const AttentionBackward& op);
void run(Run& run, const DeltaNetBackward& op);
void run(Run& run, const SelectBlocks& op);
void run(Run& run, const Experts& op);
void run(Run& run, const StreamNorm& op);
void run(Run& run, const Silu& op);
void run(Run& run, const ReadStreams& op);
void run(Run& run, const WriteStreams& op);
void run(Run& run, const MatchStreams& op);
void run(Run& run, const EmbedNgrams& op);
void run(Run& run, const DilatedConvolution& op);
void run(Run& run, const ExpertsBackward& op);
void run(Run& run, const StreamNormBackward& op);
void run(Run& run, const SiluBackward& op);
void run(Run& run, const ReadStreamsBackward& op);
void run(Run& run, const WriteStreamsBackward& op);
void run(Run& run, const LayerNorm& op);
void run(Run& run, const Gelu& op);
void run(Run& run, const BidirectionalAttention& op);

}  // namespace silt::mlx
