#include "backend/mlx/mlx_backend.h"

#include <mlx/backend/metal/metal.h>
#include <mlx/graph_utils.h>
#include <mlx/memory.h>
#include <mlx/transforms.h>
#include <mlx/version.h>

#include <algorithm>
#include <fstream>

#include "backend/mlx/pages.h"
#include "backend/mlx/run.h"
#include "backend/sampling.h"
#include "base/error.h"
#include "base/system.h"
#include "graph/fuse.h"

namespace silt {
namespace mlx {
namespace {

constexpr size_t spare_buffer_bytes = size_t{1} << 30;

// What a backend's programs share.
struct Machine {
  mx::Stream stream;
  mx::Dtype operand;
  std::optional<std::string> graph_file = environment("SILT_MLX_GRAPHS");

  // MLX keeps the current stream by thread, and a backend may pass from one thread to another.
  template <class Work>
  auto perform(std::string_view purpose, const Work& work) const {
    const mx::StreamContext context(stream);
    try {
      return work();
    } catch (const std::exception& error) {
      fail("MLX failed with {}: {}", purpose, printable(error.what()));
    }
  }

  // Waits for the previous work first: while that holds a reference to an array, MLX would copy it instead of updating
  // it in place.
  void start(const Arrays& wanted) const {
    if (graph_file) {
      std::ofstream file(*graph_file, std::ios::app);
      mx::export_to_dot(file, wanted);
    }
    mx::synchronize(stream);
    mx::async_eval(wanted);
  }
};

class MlxProgram final : public Program {
 public:
  MlxProgram(const Graph& graph, const Machine& machine)
      : graph_(fuse(graph, {.norm = true, .glu = true, .residual = true})), machine_(machine) {}

  void write(Value input, std::span<const float> rows) override {
    const int width = graph_.width(input);
    inputs_.insert_or_assign(input.id, array(rows.begin(), {1, static_cast<int>(rows.size() / width), width}));
  }

  void submit(const Batch& batch) override {
    results_.clear();
    sampled_.clear();
    if (batch.rows() == 0) return;
    machine_.perform("a batch", [&] {
      if (const Span& span = batch.spans[0];
          batch.role == Role::decode && batch.spans.size() == 1 && !span.pages.empty()) {
        page_of(span, 0).pool().defragment(span);
      }
      machine_.start(build(batch));
    });
    for (const Op& op : graph_.ops) {
      if (const auto* sample = std::get_if<Sample>(&op)) sample_rows(*sample, batch);
    }
  }

  std::span<const float> read(Value result) override {
    const auto found = results_.find(result.id);
    if (found == results_.end()) return {};
    array& values = found->second;
    machine_.perform("a batch", [&] { values.wait(); });
    return {values.data<float>(), values.size()};
  }

  std::span<const Sampled> sampled() override { return sampled_; }

 private:
  // Returns what is to be evaluated. No other value outlives this call, so MLX frees each after its last use.
  Arrays build(const Batch& batch) {
    Run context{graph_, batch, machine_.operand, constants_, std::vector<std::optional<array>>(graph_.shapes.size())};
    for (const auto& [id, rows] : inputs_) context.set({id}, slice_axis(rows, row_axis, 0, context.rows({id})));
    std::vector<Value> results = graph_.results;
    for (const Op& op : graph_.ops) {
      std::visit(
          [&]<class Kind>(const Kind& kind) {
            if constexpr (std::is_same_v<Kind, Sample>) {
              if (!batch.sampling.empty()) results.push_back(kind.logits);
            } else if (std::ranges::any_of(operands(op).writes, [&](Value out) { return context.rows(out) > 0; })) {
              run(context, kind);
            }
          },
          op);
    }
    Arrays wanted = std::move(context.states);
    for (const Value result : results) {
      if (context.rows(result) == 0 || results_.contains(result.id)) continue;
      wanted.push_back(mx::contiguous(context.floats(result)));
      results_.emplace(result.id, wanted.back());
    }
    return wanted;
  }

  // Memory is unified, so the host samples from the logits in place.
  void sample_rows(const Sample& op, const Batch& batch) {
    for (size_t row = 0; row < batch.sampling.size(); ++row) {
      const auto logits = read(op.logits).subspan(row * graph_.width(op.logits), op.vocabulary);
      sampled_.push_back(sample_token(logits, batch.sampling[row]));
    }
  }

  Graph graph_;
  const Machine& machine_;
  Constants constants_;
  std::map<int, array> inputs_;  // by Value::id
  std::map<int, array> results_;
  std::vector<Sampled> sampled_;
};

mx::Dtype operand_type(int bits, bool on_gpu) {
  const std::string wanted =
      bits > 0 ? std::to_string(bits) : environment("SILT_MLX_BITS").value_or(on_gpu ? "16" : "32");
  if (wanted != "16" && wanted != "32") fail("SILT_MLX_BITS is '{}', but must be 16 or 32", printable(wanted));
  return wanted == "16" ? mx::float16 : mx::float32;
}

class MlxBackend final : public Backend {
 public:
  explicit MlxBackend(const MlxOptions& options)
      : metal_required_(options.metal),
        on_metal_(mx::metal::is_available()),
        machine_{mx::new_thread_unsafe_stream(on_metal_ ? mx::Device::gpu : mx::Device::cpu),
                 operand_type(options.bits, on_metal_)},
        threads_(options.threads) {
    mx::set_cache_limit(spare_buffer_bytes);
    if (on_metal_) mx::set_wired_limit(working_set());
  }
  MlxBackend(const MlxBackend&) = delete;
  MlxBackend& operator=(const MlxBackend&) = delete;
  ~MlxBackend() override { mx::synchronize(machine_.stream); }

  std::string name() const override { return metal_required_ ? "metal" : "mlx"; }
  std::string description() const override {
    const std::string processor = on_metal_ ? property<std::string>("device_name") + "'s GPU" : processor_name();
    return text("{}, MLX {}, F{} operands", processor, mx::version(), 8 * machine_.operand.size());
  }
  BackendTraits traits() const override { return {.supports_rollback = true, .needs_probe = metal_required_}; }
  BatchSizes batch_sizes() const override { return {.prefill = 512, .decode = 32}; }
  size_t free_bytes() const override {
    return on_metal_ ? working_set() - std::min(working_set(), mx::get_active_memory()) : available_memory();
  }
  size_t peak_bytes() const override { return mx::get_peak_memory(); }

  // A weight may be larger here than in its file, so a model that seemed to fit can fail on the way.
  std::unique_ptr<Weight> load(const HostTensor& tensor, Use use) override {
    auto matrix = machine_.perform(tensor.name, [&] { return load_matrix(tensor, use, machine_.operand, threads_); });
    if (on_metal_ && free_bytes() == 0) {
      fail("not enough memory: with {} the weights exceed the {} that Metal may use; use a smaller file", tensor.name,
           human_bytes(static_cast<double>(working_set())));
    }
    return matrix;
  }

  std::unique_ptr<Neurons> load_neurons(const HostTensor& gate, const HostTensor& up, const HostTensor& down) override {
    auto neurons = std::make_unique<StoredNeurons>();
    neurons->count = static_cast<int>(gate.rows());
    for (const HostTensor* part : {&gate, &up, &down}) {
      neurons->gate_up_down.push_back(
          make_array(part->to_floats(), {neurons->count, static_cast<int>(gate.columns())}));
    }
    return neurons;
  }

  std::unique_ptr<State> allocate(StateKind kind, const StateShape& shape) override {
    if (kind == StateKind::recurrent) return std::make_unique<RecurrentState>();
    std::shared_ptr<PagePool> pool = pools_[shape.page].lock();
    if (!pool) pools_[shape.page] = pool = std::make_shared<PagePool>();
    return std::make_unique<Page>(std::move(pool));
  }

  size_t state_bytes(StateKind kind, const StateShape& shape) const override {
    return kind == StateKind::page ? shape.page * sizeof(uint16_t) : shape.recurrent * sizeof(float);
  }

  void copy(const State& from, State& to) override {
    if (const auto* page = dynamic_cast<const Page*>(&from)) {
      machine_.perform("keys and values", [&] { page->pool().copy(*page, static_cast<Page&>(to)); });
    } else {
      static_cast<RecurrentState&>(to).layers = static_cast<const RecurrentState&>(from).layers;
    }
  }

  std::unique_ptr<Program> compile(const Graph& graph, Capacity /*capacity*/) override {
    return std::make_unique<MlxProgram>(graph, machine_);
  }

 private:
  template <class Kind>
  Kind property(const char* key) const {
    return std::get<Kind>(mx::device_info(machine_.stream.device).at(key));
  }
  size_t working_set() const { return property<size_t>("max_recommended_working_set_size"); }

  bool metal_required_;
  bool on_metal_;
  Machine machine_;
  ThreadPool threads_;
  std::map<int64_t, std::weak_ptr<PagePool>> pools_;  // by the size of a page; one goes with its last page
};

}  // namespace
}  // namespace mlx

std::unique_ptr<Backend> make_mlx_backend(const MlxOptions& options) {
  if (options.metal && !::mlx::core::metal::is_available()) {
    fail("there is no Metal on this machine: --device metal needs a Mac with Apple silicon");
  }
  return std::make_unique<mlx::MlxBackend>(options);
}

}  // namespace silt
