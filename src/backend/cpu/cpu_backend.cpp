#include "backend/cpu/cpu_backend.h"

#include "backend/cpu/targets.h"
// Highway comes after the choice of targets.
#include <hwy/targets.h>

#include <cstring>

#include "backend/cpu/run.h"
#include "base/error.h"
#include "base/system.h"
#include "graph/fuse.h"

namespace silt {
namespace cpu {
namespace {

struct SimdTarget {
  int64_t id;
  const char* name;
  bool amx = false;
};

std::vector<SimdTarget> usable_targets() {
  std::vector<SimdTarget> targets{{HWY_AVX3_DL, "avx512"},
                                  {HWY_AVX2, "avx2"},
                                  {HWY_NEON_BF16, "neon_dot"},
                                  {HWY_STATIC_TARGET, SILT_BASELINE_NAME}};
  std::erase_if(targets, [](SimdTarget target) { return (target.id & HWY_TARGETS & HWY_SUPPORTED_TARGETS) == 0; });
  if (targets.front().id == HWY_AVX3_DL && enable_amx()) targets.insert(targets.begin(), {HWY_AVX3_DL, "amx", true});
  return targets;
}

// What a backend's programs share.
struct Machine {
  Kernels kernels;
  ThreadPool pool;
  Type kv_type;
  Workspace workspace;
};

class CpuProgram final : public Program {
 public:
  CpuProgram(const Graph& graph, Capacity capacity, Machine& machine)
      : graph_(fuse(graph, {.norm = true, .glu = true, .residual = true})),
        plan_(plan_memory(graph_, capacity)),
        arena_(allocate_memory(plan_.size * sizeof(float), "activations")),
        machine_(machine) {}

  void write(Value input, std::span<const float> rows) override { std::ranges::copy(rows, start(input)); }

  void submit(const Batch& batch) override {
    sampled_.clear();
    first_rows_.assign(1, 0);
    for (const Span& span : batch.spans) first_rows_.push_back(first_rows_.back() + span.rows);
    used_ = {first_rows_.back(), static_cast<int>(batch.outputs.size())};
    if (used_.tokens == 0) return;
    const Run context{
        graph_,   plan_,           arena(), batch, first_rows_, machine_.kernels, machine_.pool, machine_.workspace,
        sampled_, machine_.kv_type};
    for (const Op& op : graph_.ops) std::visit([&](const auto& kind) { run(context, kind); }, op);
  }

  std::span<const float> read(Value result) override {
    return {start(result), static_cast<size_t>(used_.of(graph_.shape(result).rows)) * graph_.width(result)};
  }

  std::span<const Sampled> sampled() override { return sampled_; }

 private:
  float* arena() { return reinterpret_cast<float*>(arena_.get()); }
  float* start(Value value) { return arena() + plan_.offsets[value.id]; }

  Graph graph_;
  MemoryPlan plan_;
  Memory arena_;
  Machine& machine_;
  Capacity used_;
  std::vector<int> first_rows_;
  std::vector<Sampled> sampled_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, SimdTarget target, Residence residence, Type kv_type)
      : target_(target),
        residence_(residence),
        machine_{Kernels(target.id, target.amx), ThreadPool(threads), kv_type} {}

  std::string name() const override { return "cpu"; }
  std::string description() const override {
    const int threads = machine_.pool.size();
    return text("{}, {}, {} thread{}{}", processor_name(), target_.name, threads, threads == 1 ? "" : "s",
                machine_.kv_type == Type::f16 ? "" : ", 8-bit KV cache");
  }
  BackendTraits traits() const override {
    return {.supports_rollback = true, .weights_in_file = residence_ == Residence::file};
  }
  std::optional<Interleaving> interleaving(const Graph& /*graph*/) const override { return {{.step_rows = 64}}; }
  BatchSizes batch_sizes() const override {
    return {.prefill = machine_.pool.size() < many_threads ? 256 : 512, .decode = 32};
  }
  size_t free_bytes() const override { return available_memory(); }
  size_t peak_bytes() const override { return peak_resident_memory(); }

  std::unique_ptr<Weight> load(const HostTensor& tensor, Use use) override {
    auto matrix = describe<Matrix>(tensor);
    if (use == Use::parameters) {
      matrix->values = tensor.to_floats();
    } else if (use == Use::gather || residence_ == Residence::file) {
      matrix->table = tensor;
    } else {
      matrix->panels = make_panels(tensor, machine_.kernels, machine_.pool, slabs_);
    }
    return matrix;
  }

  std::unique_ptr<Neurons> load_neurons(const HostTensor& gate, const HostTensor& up, const HostTensor& down) override {
    auto neurons = std::make_unique<StoredNeurons>();
    neurons->count = static_cast<int>(gate.rows());
    neurons->gate = gate.to_floats();
    neurons->up = up.to_floats();
    neurons->down = down.to_floats();
    return neurons;
  }

  std::unique_ptr<State> allocate(StateKind kind, const StateShape& shape) override {
    auto state = std::make_unique<StoredState>();
    state->bytes = state_bytes(kind, shape);
    state->memory = allocate_memory(state->bytes, kind == StateKind::page ? "keys and values" : "a recurrent state");
    return state;
  }

  size_t state_bytes(StateKind kind, const StateShape& shape) const override {
    return kind == StateKind::page ? byte_count(machine_.kv_type, shape.page) : shape.recurrent * sizeof(float);
  }

  void copy(const State& from, State& to) override {
    std::memcpy(elements_of<std::byte>(&to), elements_of<std::byte>(&from), static_cast<StoredState&>(to).bytes);
  }

  std::unique_ptr<Program> compile(const Graph& graph, Capacity capacity) override {
    return std::make_unique<CpuProgram>(graph, capacity, machine_);
  }

 private:
  SimdTarget target_;
  Residence residence_;
  Machine machine_;
  Slabs slabs_;
};

}  // namespace
}  // namespace cpu

std::vector<std::string> cpu_targets() {
  std::vector<std::string> names;
  for (const cpu::SimdTarget& target : cpu::usable_targets()) names.emplace_back(target.name);
  return names;
}

std::unique_ptr<Backend> make_cpu_backend(int threads, std::string_view target, Residence residence, Type kv_type) {
  const std::string wanted = target.empty() ? environment("SILT_CPU_TARGET").value_or("") : std::string(target);
  std::string choices;
  for (const cpu::SimdTarget& usable : cpu::usable_targets()) {
    if (wanted.empty() || wanted == usable.name)
      return std::make_unique<cpu::CpuBackend>(threads, usable, residence, kv_type);
    choices += text("{}{}", choices.empty() ? "" : ", ", usable.name);
  }
  fail("this processor has no SIMD target '{}'; set SILT_CPU_TARGET to one of {}", printable(wanted), choices);
}

}  // namespace silt
