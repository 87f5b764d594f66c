#include "backend/cuda/cuda_backend.h"

#include <cmath>

#include "backend/cuda/offload.h"
#include "backend/cuda/ops/expert_cache.h"
#include "backend/cuda/program.h"
#include "backend/cuda/runtime/run.h"
#include "backend/cuda/runtime/staging.h"
#include "base/error.h"

namespace silt {
namespace cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(const BackendOptions& options, std::function<std::unique_ptr<Backend>()> open_cpu)
      : device_(options.memory),
        kv_type_(options.kv_type),
        fp8_prefill_(options.fp8_prefill),
        open_cpu_(std::move(open_cpu)) {
    if (fp8_prefill_ && !device_.runs_sm_90_code())
      fail("FP8 products need compute capability 9.0; leave --fp8-prefill out");
  }

  std::string name() const override { return "cuda"; }
  std::string description() const override {
    return device_.description() + (kv_type_ == Type::f16 ? "" : ", 8-bit KV cache") +
           (fp8_prefill_ ? ", FP8 prefill" : "");
  }
  BackendTraits traits() const override {
    return {.supports_rollback = true,
            .needs_probe = true,
            .is_discrete = !device_.is_integrated(),
            .driver_bytes = device_.context_bytes(),
            .reserve_bytes = Device::reserve_bytes,
            .row_cost = {.fixed = 0.05F, .per_density = 0}};
  }
  BatchSizes batch_sizes() const override { return {.prefill = 4096, .decode = max_decode_rows}; }

  // Qwen4's ops choose their kernels by the batch, and offloaded weights cross the bus once for each.
  std::optional<Interleaving> interleaving(const Graph& graph) const override {
    const auto prevents = [](const Op& op) {
      const auto* experts = std::get_if<Experts>(&op);
      return std::holds_alternative<SelectBlocks>(op) || std::holds_alternative<ReadStreams>(op) ||
             !streamed_matrices(op).empty() || (experts != nullptr && as_offloaded(experts->down) != nullptr);
    };
    if (!device_.has_wgmma() || fp8_prefill_ || std::ranges::any_of(graph.ops, prevents)) return std::nullopt;
    return Interleaving{.step_rows = interleaved_step_rows, .granularity = delta_chunk_rows};
  }

  size_t free_bytes() const override { return device_.free_bytes(); }
  size_t peak_bytes() const override { return device_.peak_bytes(); }

  std::unique_ptr<Weight> load(const HostTensor& tensor, Use use) override {
    return use == Use::parameters ? load_parameters(tensor) : load_matrix<MatrixWeight>(tensor);
  }

  std::unique_ptr<Weight> load_on_host(const HostTensor& tensor, Use use, Offload offload) override {
    std::unique_ptr<HostMatrix> weight = load_matrix<HostMatrix>(tensor);
    Buffer pinned = device_.allocate_on_host(weight->matrix.bytes(), tensor.name);
    device_.download(pinned.get(), weight->matrix.packed_blocks, weight->matrix.bytes());
    weight->matrix.packed_blocks = pinned.get();
    weight->memory = std::move(pinned);
    if (offload == Offload::cpu) {
      if (!cpu_) cpu_ = open_cpu_();
      weight->on_cpu = cpu_->load(tensor, use);
    }
    return weight;
  }

  size_t matrix_bytes(const Weight& matrix) const override { return plan_layout(matrix).bytes(); }

  void cache_experts(const Graph& graph, size_t bytes) override {
    expert_cache_ = std::make_unique<ExpertCache>(device_, graph, bytes);
  }
  ExpertLookups expert_lookups() override { return expert_cache_ ? expert_cache_->lookups() : ExpertLookups{}; }

  std::unique_ptr<Neurons> load_neurons(const HostTensor& gate, const HostTensor& up, const HostTensor& down) override {
    auto neurons = std::make_unique<DeviceNeurons>();
    neurons->count = static_cast<int>(gate.rows());
    neurons->width = static_cast<int>(gate.columns());
    neurons->gate = upload(gate.bytes, "taught neurons");
    neurons->up = upload(up.bytes, "taught neurons");
    neurons->down = upload(down.bytes, "taught neurons");
    return neurons;
  }

  std::unique_ptr<State> allocate(StateKind kind, const StateShape& shape) override {
    return make_state(kind, shape, &Device::allocate);
  }

  std::unique_ptr<State> allocate_on_host(StateKind kind, const StateShape& shape) override {
    return make_state(kind, shape, &Device::allocate_on_host);
  }

  size_t state_bytes(StateKind kind, const StateShape& shape) const override {
    return kind == StateKind::page ? byte_count(kv_type_, shape.page) : shape.recurrent * sizeof(float);
  }

  void copy(const State& from, State& to) override {
    const auto& source = static_cast<const DeviceState&>(from);
    const Buffer& target = static_cast<DeviceState&>(to).memory;
    if (source.bytes == 0) return;
    if (is_on_host(source.memory) && is_on_host(target)) device_.wait();  // the CPU makes that copy
    check(cudaMemcpyAsync(target.get(), source.memory.get(), source.bytes, cudaMemcpyDefault, device_.stream()),
          "copy a state");
  }

  std::unique_ptr<Program> compile(const Graph& graph, Capacity capacity) override {
    return make_program(machine(), graph, capacity);
  }

  size_t program_bytes(const Graph& graph, Capacity capacity) override {
    return measure_program(machine(), graph, capacity);
  }

 private:
  Machine machine() {
    return {device_, blas_, staging_, streamer_, expert_cache_.get(), cpu_.get(), kv_type_, fp8_prefill_};
  }

  std::unique_ptr<State> make_state(StateKind kind, const StateShape& shape,
                                    Buffer (Device::*allocator)(size_t, std::string_view)) {
    auto state = std::make_unique<DeviceState>();
    state->bytes = state_bytes(kind, shape);
    state->memory =
        (device_.*allocator)(state->bytes, kind == StateKind::page ? "keys and values" : "a recurrent state");
    return state;
  }

  Buffer upload(std::span<const std::byte> bytes, std::string_view purpose) {
    Buffer memory = device_.allocate(bytes.size(), purpose);
    device_.upload(memory.get(), bytes.data(), bytes.size());
    return memory;
  }

  std::unique_ptr<Weight> load_parameters(const HostTensor& tensor) {
    auto weight = describe<Parameters>(tensor);
    const std::vector<float> values = tensor.to_floats();
    for (const float value : values) weight->largest = std::max(weight->largest, std::abs(value));
    weight->memory = upload(std::as_bytes(std::span(values)), tensor.name);
    return weight;
  }

  template <class Kind>
  std::unique_ptr<Kind> load_matrix(const HostTensor& tensor) {
    auto weight = describe<Kind>(tensor);
    const Buffer stored = device_.allocate(tensor.bytes.size(), tensor.name);
    staging_.upload(stored.get(), tensor.bytes);
    repack(device_, stored.get(), *weight);
    tensor.evict(tensor.bytes);
    return weight;
  }

  Device device_;
  Type kv_type_;
  bool fp8_prefill_;
  Blas blas_{device_};
  Staging staging_{device_};
  WeightStreamer streamer_{device_};
  std::unique_ptr<ExpertCache> expert_cache_;
  std::function<std::unique_ptr<Backend>()> open_cpu_;
  std::unique_ptr<Backend> cpu_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(const BackendOptions& options,
                                           std::function<std::unique_ptr<Backend>()> open_cpu) {
  return std::make_unique<cuda::CudaBackend>(options, std::move(open_cpu));
}

}  // namespace silt
