// Replaces the program's open_backend(): its "cpu" pairs the wrong elements in the RoPE of the third attention layer.
#include "backend/cpu/cpu_backend.h"
#include "backend/devices.h"
#include "backend/reference/reference_backend.h"

namespace silt {
namespace {

class Planted final : public Backend {
 public:
  explicit Planted(int threads) : real_(make_cpu_backend(threads)) {}

  std::unique_ptr<Program> compile(const Graph& graph, Capacity capacity) override {
    Graph wrong = graph;
    int seen = 0;
    for (Op& op : wrong.ops) {
      if (auto* attention = std::get_if<Attention>(&op); attention != nullptr && ++seen == 3) {
        attention->pairs = RopePairs::adjacent;
      }
    }
    return real_->compile(wrong, capacity);
  }

  std::string name() const override { return real_->name(); }
  std::string description() const override { return real_->description(); }
  BackendTraits traits() const override { return real_->traits(); }
  BatchSizes batch_sizes() const override { return real_->batch_sizes(); }
  size_t free_bytes() const override { return real_->free_bytes(); }
  size_t peak_bytes() const override { return real_->peak_bytes(); }
  std::unique_ptr<Weight> load(const HostTensor& tensor, Use use) override { return real_->load(tensor, use); }
  std::unique_ptr<Neurons> load_neurons(const HostTensor& gate, const HostTensor& up, const HostTensor& down) override {
    return real_->load_neurons(gate, up, down);
  }
  std::unique_ptr<State> allocate(StateKind kind, const StateShape& shape) override {
    return real_->allocate(kind, shape);
  }
  size_t state_bytes(StateKind kind, const StateShape& shape) const override { return real_->state_bytes(kind, shape); }
  void copy(const State& from, State& to) override { real_->copy(from, to); }

 private:
  std::unique_ptr<Backend> real_;
};

}  // namespace

std::unique_ptr<Backend> open_backend(std::string_view name, const BackendOptions& options) {
  return name == "reference" ? make_reference_backend(options.threads) : std::make_unique<Planted>(options.threads);
}

}  // namespace silt
