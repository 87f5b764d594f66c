#include "backend/cuda/cuda_backend.h"

#include <cmath>

#include "backend/cuda/program.h"
#include "backend/cuda/runtime/run.h"
#include "backend/cuda/runtime/staging.h"

namespace silt {
namespace cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  std::string name() const override { return "cuda"; }
  std::string description() const override { return device_.description(); }
  BackendTraits traits() const override {
    return {.supports_rollback = true, .needs_probe = true, .row_cost = {.fixed = 0.05F, .per_density = 0}};
  }
  BatchSizes batch_sizes() const override { return {.prefill = 4096, .decode = max_decode_rows}; }
  size_t free_bytes() const override { return device_.free_bytes(); }
  size_t peak_bytes() const override { return device_.peak_bytes(); }

  std::unique_ptr<Weight> load(const HostTensor& tensor, Use use) override {
    return use == Use::parameters ? load_parameters(tensor) : load_matrix(tensor);
  }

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
    auto state = std::make_unique<DeviceState>();
    state->bytes = state_bytes(kind, shape);
    state->memory = device_.allocate(state->bytes, kind == StateKind::page ? "keys and values" : "a recurrent state");
    return state;
  }

  size_t state_bytes(StateKind kind, const StateShape& shape) const override {
    return kind == StateKind::page ? shape.page * sizeof(uint16_t) : shape.recurrent * sizeof(float);
  }

  void copy(const State& from, State& to) override {
    const auto& source = static_cast<const DeviceState&>(from);
    if (source.bytes == 0) return;
    check(cudaMemcpyAsync(static_cast<DeviceState&>(to).memory.get(), source.memory.get(), source.bytes,
                          cudaMemcpyDeviceToDevice, device_.stream()),
          "copy a state");
  }

  std::unique_ptr<Program> compile(const Graph& graph, Capacity capacity) override {
    return make_program(device_, blas_, graph, capacity);
  }

 private:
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

  std::unique_ptr<Weight> load_matrix(const HostTensor& tensor) {
    auto weight = describe<MatrixWeight>(tensor);
    const Buffer stored = device_.allocate(tensor.bytes.size(), tensor.name);
    staging_.upload(stored.get(), tensor.bytes);
    repack(device_, stored.get(), *weight);
    tensor.evict(tensor.bytes);
    return weight;
  }

  Device device_;
  Blas blas_{device_};
  Staging staging_{device_};
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend() { return std::make_unique<cuda::CudaBackend>(); }

}  // namespace silt
