// A device that holds weights and state and runs graphs. One thread at a time uses a backend and what it made.
// Weights, states, neurons and programs must be destroyed before their backend.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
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

// How a discrete device uses a matrix that stays in host memory.
enum class Offload : uint8_t {
  table,     // Embed reads its rows from there
  experts,   // a stack of experts, of which the device caches the recently used ones
  streamed,  // a Linear's matrix, copied to the device for each batch
  cpu,       // the same, but the CPU multiplies decode batches, from a copy of its own
};

// Lookups in the cache of experts: one for each expert that a layer uses in a batch.
struct ExpertLookups {
  uint64_t hits = 0;
  uint64_t misses = 0;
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

  // As read(), into memory of the result's size. It saves a discrete device a copy.
  virtual void read_into(Value result, std::span<float> rows) { std::ranges::copy(read(result), rows.begin()); }

  Charge charge;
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
  bool is_discrete = false;        // the device's memory is apart from the host's, so offloading makes room
  size_t driver_bytes = 0;         // what opening the device took from its memory
  size_t reserve_bytes = 0;        // to leave free for libraries, captured graphs and fragmentation
  RowCost row_cost;
};

// Chunked prefill beside running replies, on a backend where that changes no result: a prefill batch may hold several
// prompts and Batch::decode_spans, and every row gets the bits that it would alone. The prompts must be in the order of
// their Span::prompt_rows, and each must begin within `step_rows`.
struct Interleaving {
  int step_rows = 0;    // the token budget of a step that replies wait for
  int granularity = 1;  // a prompt may be cut at multiples of this
};

// Running out of memory throws an Error that says how much was wanted and for what.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;         // as --device spells it
  virtual std::string description() const = 0;  // the processor, and the instructions or threads in use
  virtual BackendTraits traits() const = 0;
  virtual BatchSizes batch_sizes() const = 0;
  virtual std::optional<Interleaving> interleaving(const Graph& /*graph*/) const { return std::nullopt; }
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

  // The device memory that load() of a matrix and compile() would take. The weights may be those of an outline.
  virtual size_t matrix_bytes(const Weight& matrix) const {
    return byte_count(matrix.type, int64_t{matrix.rows} * matrix.columns);
  }
  virtual size_t program_bytes(const Graph& graph, Capacity capacity) {
    return plan_memory(graph, capacity).size * sizeof(float);
  }

  // Offloading, for a discrete device. All the matrices of an op must be offloaded alike. A state in host memory can be
  // copied, and also run, slowly.
  virtual std::unique_ptr<Weight> load_on_host(const HostTensor& tensor, Use use, Offload /*offload*/) {
    return load(tensor, use);
  }
  virtual std::unique_ptr<State> allocate_on_host(StateKind kind, const StateShape& shape) {
    return allocate(kind, shape);
  }

  // Makes the cache for the offloaded experts of this graph, once, and before any of them is compiled. It holds at
  // least one layer's.
  virtual void cache_experts(const Graph& /*graph*/, size_t /*bytes*/) {}
  virtual ExpertLookups expert_lookups() { return {}; }
};

}  // namespace silt
