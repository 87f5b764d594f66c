// Builds a graph with seeded random weights on one backend, runs batches through it and records the results. The
// same calls give the same weights and inputs on every backend.
#pragma once

#include <deque>
#include <functional>
#include <random>

#include "backend/backend.h"

namespace silt::testing {

using Floats = std::vector<float>;

// Random blocks, scaled to the given root mean square.
HostTensor random_tensor(std::mt19937& random, Type type, int rows, int columns, float rms);

struct AttentionShape {
  int heads;
  int kv_heads;
  int head_size;
  int rotated;
  bool gated;
  bool head_norms;
  RopePairs pairs = RopePairs::halves;
};

struct DeltaNetShape {
  int key_heads;
  int value_heads;
  int key_size;
  int value_size;
  HeadOrder order;
};

class Rig {
 public:
  struct Sequence {
    std::vector<State*> pages;
    State* recurrent = nullptr;
    int length = 0;
  };

  // Exact inputs survive rounding to F16, to BF16 and to int8 in blocks of 32.
  enum class Inputs : uint8_t { normal, exact };

  explicit Rig(Backend& backend) : backend(backend) {}

  Backend& backend;
  Graph graph;
  Inputs inputs = Inputs::normal;
  float input_scale = 1;
  std::optional<Offload> offload;  // of all matrices
  bool has_states_on_host = false;
  std::function<HostTensor(const HostTensor&)> replace_matrix;  // if set, applied to the matrices of matmuls
  std::vector<Floats> records;                                  // each result of each run

  int below(int count);
  Floats normal(int count, float deviation = 1);
  std::vector<int32_t> tokens(int count, int vocabulary);

  const Weight* keep(const HostTensor& tensor, Use use);
  const Weight* matrix(Type type, int rows, int columns, Use use = Use::matmul);  // keeps its input's scale
  const Weight* parameters(std::vector<int64_t> shape, float low, float high);
  Norm norm(int width);
  const Neurons* neurons(int count, int width, float sharpness = 3);

  // Ops with their weights, still to be given their operands.
  Attention attention(const AttentionShape& shape);
  DeltaNet delta_net(const DeltaNetShape& shape);

  // The same with new inputs of the graph as operands; not yet appended.
  Attention attention_on_inputs(const AttentionShape& shape);
  DeltaNet delta_net_on_inputs(const DeltaNetShape& shape);

  // A DeltaNet layer and an attention layer, each with an MLP.
  Value hybrid_layers(Value x, Type type);

  State* allocate(StateKind kind);
  Sequence& sequence() { return sequences_.emplace_back(); }

  // The sequence's next rows. `peek` leaves its recurrent state and its length as they are.
  Span extend(Sequence& sequence, int rows);
  Span peek(Sequence& sequence, int rows);

  void compile(Capacity capacity) { program_ = backend.compile(graph, capacity); }
  Program& program() { return *program_; }

  // Draws every input, submits, and records every result.
  void run(const Batch& batch);

 private:
  Floats draw_input(int rows, int width);

  std::mt19937 random_{2026};
  std::vector<std::unique_ptr<Weight>> weights_;
  std::vector<std::unique_ptr<Neurons>> neurons_;
  std::vector<std::unique_ptr<State>> states_;
  std::deque<Sequence> sequences_;
  std::unique_ptr<Program> program_;
};

// In F32, with whatever requantisation the backend applies to matmul weights.
HostTensor as_held_by(Backend& backend, const HostTensor& matrix);

// Makes every row an output.
Batch with_all_outputs(Batch batch);

// |found - expected| / |expected|; infinite for a NaN or another size.
double relative_error(std::span<const float> found, std::span<const float> expected);

}  // namespace silt::testing
