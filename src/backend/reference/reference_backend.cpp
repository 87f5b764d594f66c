#include "backend/reference/reference_backend.h"

#include <algorithm>
#include <limits>

#include "backend/reference/run.h"
#include "base/system.h"

namespace silt {
namespace reference {
namespace {

// Fills new memory, so that reading what nothing wrote shows in the result.
constexpr double poison = std::numeric_limits<double>::quiet_NaN();

class ReferenceProgram final : public Program {
 public:
  ReferenceProgram(const Graph& graph, Capacity capacity, ThreadPool& pool, Rounding rounding)
      : graph_(graph),
        capacity_(capacity),
        plan_(plan_memory(graph, capacity)),
        arena_(static_cast<size_t>(plan_.size), poison),
        pool_(pool),
        rounding_(rounding) {}

  Row storage(Value value, Capacity rows) {
    return Row(arena_).subspan(plan_.offsets[value.id],
                               int64_t{rows.of(graph_.shape(value).rows)} * graph_.width(value));
  }
  Row storage(Value value) { return storage(value, capacity_); }

  void write(Value input, std::span<const float> rows) override { std::ranges::copy(rows, storage(input).begin()); }

  void submit(const Batch& batch) override {
    sampled_.clear();
    used_ = {batch.rows(), static_cast<int>(batch.outputs.size())};
    const Run context{graph_, plan_, arena_.data(), batch, pool_, rounding_, sampled_};
    for (const Op& op : graph_.ops) std::visit([&](const auto& kind) { run(context, kind); }, op);
  }

  std::span<const float> read(Value result) override {
    const Row values = storage(result, used_);
    narrowed_.assign(values.begin(), values.end());
    return narrowed_;
  }

  std::span<const Sampled> sampled() override { return sampled_; }

 private:
  Graph graph_;
  Capacity capacity_;
  Capacity used_;
  MemoryPlan plan_;
  Vector arena_;
  ThreadPool& pool_;
  Rounding rounding_;
  std::vector<float> narrowed_;
  std::vector<Sampled> sampled_;
};

class ReferenceBackend final : public Backend {
 public:
  ReferenceBackend(int threads, Rounding rounding, bool is_discrete = false)
      : pool_(threads), rounding_(rounding), is_discrete_(is_discrete) {}

  std::string name() const override { return "reference"; }
  std::string description() const override { return "plain loops in F64"; }
  BackendTraits traits() const override { return {.supports_rollback = true, .is_discrete = is_discrete_}; }
  BatchSizes batch_sizes() const override { return {.prefill = 64, .decode = 32}; }
  size_t free_bytes() const override { return available_memory(); }
  size_t peak_bytes() const override { return peak_resident_memory(); }

  std::unique_ptr<Weight> load(const HostTensor& tensor, Use use) override {
    auto weight = describe<StoredWeight>(tensor);
    weight->tensor = tensor;
    if (use == Use::parameters) weight->values = tensor.to_floats();
    return weight;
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
    state->values.assign(state_bytes(kind, shape) / sizeof(double), poison);
    return state;
  }

  size_t state_bytes(StateKind kind, const StateShape& shape) const override {
    return static_cast<size_t>(kind == StateKind::page ? shape.page : shape.recurrent) * sizeof(double);
  }

  void copy(const State& from, State& to) override {
    static_cast<StoredState&>(to).values = static_cast<const StoredState&>(from).values;
  }

  std::unique_ptr<Program> compile(const Graph& graph, Capacity capacity) override {
    return std::make_unique<ReferenceProgram>(graph, capacity, pool_, rounding_);
  }

 private:
  ThreadPool pool_;
  Rounding rounding_;
  bool is_discrete_;
};

}  // namespace
}  // namespace reference

std::unique_ptr<Backend> make_reference_backend(int threads, bool round_cache, bool round_probabilities) {
  return std::make_unique<reference::ReferenceBackend>(threads, reference::Rounding{round_cache, round_probabilities});
}

std::unique_ptr<Backend> make_discrete_reference_backend(int threads) {
  return std::make_unique<reference::ReferenceBackend>(threads, reference::Rounding{}, true);
}

std::span<double> exact_values(Program& program, Value value) {
  return dynamic_cast<reference::ReferenceProgram&>(program).storage(value);
}

}  // namespace silt
