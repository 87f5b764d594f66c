// A device that holds weights and state and runs graphs. One thread at a time uses a backend and what it made.
// Weights, states, neurons and programs must be destroyed before their backend.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "backend/batch.h"
#include "graph/graph.h"
#include "graph/memory_plan.h"
#include "tensor/tensor.h"

namespace silt {

enum class Use : uint8_t {
  parameters,  // a small F32 tensor that an op reads whole: norm scales, biases, RoPE frequencies, convolution taps
  gather,      // by Embed
  matmul,      // by Linear and LinearBackward. Any number of rows; columns are a multiple of 32.
  gather_and_matmul,
};

// Makes a backend's subclass of Weight, with the tensor's name, type and shape.
template <class Kind>
std::unique_ptr<Kind> describe(const HostTensor& tensor) {
  auto weight = std::make_unique<Kind>();
  weight->name = tensor.name;
  weight->type = tensor.type;
  weight->rows = static_cast<int>(tensor.rows());
  weight->columns = static_cast<int>(tensor.columns());
  return weight;
}

// A page of the KV cache, or the recurrent state of all linear-attention layers.
enum class StateKind : uint8_t { page, recurrent };

// A compiled graph with its activation memory. Calls execute in order, across all programs of a backend.
class Program {
 public:
  virtual ~Program() = default;

  // Sets an input for the next run.
  virtual void write(Value input, std::span<const float> rows) = 0;

  // Asynchronous: it may return before the work is done, but the batch need not outlive the call.
  virtual void submit(const Batch& batch) = 0;

  // These synchronise with the last run. The result is valid until the next call on this program.
  virtual std::span<const float> read(Value result) = 0;
  virtual std::span<const Sampled> sampled() = 0;  // by output; empty if the batch had no sampling
};

// The largest useful batches.
struct BatchSizes {
  int prefill = 0;  // rows
  int decode = 0;   // rows
};

// What the engine needs to know about a backend, so that it never goes by the backend's name.
struct BackendTraits {
  // The time that one more row adds to a decode step, as a fraction of a one-row step:
  //   fixed + per_density * (the model's parameters per byte)
  // The defaults suit a device that is nearly compute-bound, the more so the fewer bits a weight has.
  struct RowCost {
    float fixed = 0.08F;
    float per_density = 0.12F;
  };

  bool supports_rollback = false;  // it implements Span::rollback_state
  bool needs_probe = false;        // a driver stands between silt and the device: compare with the CPU before use
  bool weights_in_file = false;    // matrices are used in place, so only converted ones take memory
  RowCost row_cost;
  // The largest prefill chunk that a server should run between two decode steps. Set it only where the result does not
  // depend on the chunking.
  int max_interleaved_prefill = INT32_MAX;
};

// Running out of memory throws an Error that says how much was wanted and for what.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;         // as --device spells it
  virtual std::string description() const = 0;  // the processor, and the instructions or threads in use
  virtual BackendTraits traits() const = 0;
  virtual BatchSizes batch_sizes() const = 0;
  virtual size_t free_bytes() const = 0;
  virtual size_t peak_bytes() const = 0;  // the most memory that the process has held on this device

  virtual std::unique_ptr<Weight> load(const HostTensor& tensor, Use use) = 0;

  // Three F32 tensors of [neurons, width]. A row of `down` is what one neuron adds.
  virtual std::unique_ptr<Neurons> load_neurons(const HostTensor& gate, const HostTensor& up,
                                                const HostTensor& down) = 0;

  // The state is uninitialised. It may be destroyed while a submitted run still uses it.
  virtual std::unique_ptr<State> allocate(StateKind kind, const StateShape& shape) = 0;
  virtual size_t state_bytes(StateKind kind, const StateShape& shape) const = 0;
  virtual void copy(const State& from, State& to) = 0;

  // Fuses the graph and plans its memory. The weights must outlive the program.
  virtual std::unique_ptr<Program> compile(const Graph& graph, Capacity capacity) = 0;
};

}  // namespace silt
