#include "backend/cuda/program.h"

#include <deque>
#include <limits>
#include <map>

#include "backend/cuda/chain/chain.h"
#include "backend/ngrams.h"
#include "base/error.h"
#include "graph/fuse.h"

namespace silt::cuda {
namespace {

constexpr size_t min_staged_bytes = size_t{4} << 20U;  // a shorter copy is not worth waking threads for
constexpr size_t max_captures = 256;
constexpr int uncaptured_steps = 2;  // capturing takes as long as a step, and a changing batch passes many sizes once

using CapturedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;
using GraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

std::vector<int> find_last_uses(const Graph& graph) {
  std::vector<int> uses(graph.shapes.size());
  for (int index = 0; index < std::ssize(graph.ops); ++index) {
    for (const Value value : operands(graph.ops[index]).reads) uses[value.id] = index;
  }
  for (const Value value : graph.results) uses[value.id] = static_cast<int>(graph.ops.size());
  return uses;
}

void fill_not_ready(std::span<std::byte> polled, const Device& device) {
  if (!polled.empty())
    check(cudaMemsetAsync(polled.data(), not_ready & 0xffU, polled.size(), device.stream()), "clear memory");
}

void enqueue_ops(std::span<const Op> ops, Run& run) {
  for (run.later = ops; !run.later.empty();) {
    run.scratch.reset();
    run.counters.reset();
    if (try_chain(run)) continue;
    const Op& next = run.later.front();
    run.later = run.later.subspan(1);
    std::visit([&](const auto& op) { enqueue(op, run); }, next);
  }
}

// A fused graph, and the sizes of its memory.
class PlannedGraph {
 public:
  PlannedGraph(const Machine& machine, const Graph& graph, Capacity capacity)
      : machine_(machine),
        graph_(fuse(graph, {.norm = true, .glu = true, .residual = true, .experts = true, .streams = true})),
        plan_(plan_memory(graph_, capacity)),
        last_uses_(find_last_uses(graph_)),
        capacity_(capacity),
        start_{.device = machine.device,
               .blas = machine.blas,
               .graph = graph_,
               .plan = plan_,
               .expert_cache = machine.expert_cache,
               .kv_type = machine.kv_type,
               .fp8_prefill = machine.fp8_prefill,
               .last_uses = last_uses_} {
    for (const Op& op : graph_.ops) {
      if (!streamed_matrices(op).empty()) offloaded_.push_back(&op);
    }
    measure_scratch();
  }

  size_t bytes() const {
    return plan_.size * sizeof(float) + scratch_bytes_ + counter_bytes_ + 2 * (operand_bytes_ + polled_arena_bytes);
  }

 protected:
  int max_rows(Role role) const {
    return role == Role::decode ? std::min({capacity_.tokens, capacity_.decode_rows, max_decode_rows})
                                : capacity_.tokens;
  }

  // An offloaded matmul is a stretch of its own, which `on_offloaded` runs: no kernel takes or prefetches it with
  // others.
  template <class OnOffloaded>
  void enqueue_all(Run& run, OnOffloaded on_offloaded) const {
    const Op* next = graph_.ops.data();
    for (const Op* op : offloaded_) {
      enqueue_ops({next, op}, run);
      on_offloaded(*op);
      next = op + 1;
    }
    enqueue_ops({next, graph_.ops.data() + graph_.ops.size()}, run);
    fill_not_ready(run.stale_polled, run.device);
  }

  Machine machine_;
  Graph graph_;
  MemoryPlan plan_;
  std::vector<int> last_uses_;
  Capacity capacity_;
  Run start_;  // the initial state of each run, with the last batch
  std::vector<const Op*> offloaded_;
  size_t scratch_bytes_ = 0;
  size_t counter_bytes_ = 0;
  size_t operand_bytes_ = 0;

 private:
  // A dry run of the largest batch for each choice of kernels.
  void measure_scratch() {
    Run run = start_;
    run.dry_run = true;
    for (const auto& [role, rows] : {std::pair{Role::decode, max_rows(Role::decode)},
                                     {Role::prefill, max_fused_dequant_rows},
                                     {Role::prefill, std::numeric_limits<int>::max()}}) {
      const int count = std::min(rows, capacity_.tokens);
      run.batch = {.role = role,
                   .row_count = count,
                   .output_count = std::min(rows, capacity_.outputs),
                   .decode_rows = role == Role::decode ? count : std::clamp(max_rows(Role::decode), 0, count - 1),
                   .split_rows = std::min(count, max_split_rows),
                   .max_neurons = std::numeric_limits<int>::max()};
      for (const bool is_long_prompt : {false, true}) {
        run.batch.is_long_prompt = is_long_prompt;
        enqueue_all(run, [&](const Op& op) { enqueue_ops({&op, 1}, run); });
        if (!machine_.fp8_prefill) break;
      }
    }
    scratch_bytes_ = run.scratch.peak();
    counter_bytes_ = run.counters.peak();
    operand_bytes_ = std::max(run.operands[0].peak(), run.operands[1].peak());
  }
};

class CudaProgram final : public Program, PlannedGraph {
 public:
  CudaProgram(const Machine& machine, const Graph& graph, Capacity capacity)
      : PlannedGraph(machine, graph, capacity), uploader_(machine.device) {
    start_.arena = own<float>(plan_.size, "activations");
    start_.scratch = Scratch(own<std::byte>(scratch_bytes_, "working memory"));
    auto* counters = own<std::byte>(counter_bytes_, "working memory");
    check(cudaMemsetAsync(counters, 0, counter_bytes_, device().stream()), "clear memory");
    start_.counters = Scratch(counters);
    for (Scratch& area : start_.operands) area = Scratch(own<std::byte>(operand_bytes_, "working memory"));
    start_.polled_arenas = own<std::byte>(2 * polled_arena_bytes, "working memory");
    fill_not_ready({start_.polled_arenas, 2 * polled_arena_bytes}, device());
    samples_ = allocate_pinned<SampleResult>(std::max(capacity.outputs, 1));
    start_.samples = samples_.get();
    machine.streamer.reserve(graph_);
  }

  CudaProgram(const CudaProgram&) = delete;
  CudaProgram& operator=(const CudaProgram&) = delete;
  ~CudaProgram() override { cudaStreamSynchronize(device().stream()); }

  void write(Value input, std::span<const float> rows) override {
    if (rows.size_bytes() < min_staged_bytes) return device().upload(start_.at(input), rows.data(), rows.size_bytes());
    machine_.staging.upload(reinterpret_cast<std::byte*>(start_.at(input)), std::as_bytes(rows));
  }

  void submit(const Batch& batch) override {
    if (batch.rows() > max_rows(batch.role) || std::ssize(batch.outputs) > capacity_.outputs) {
      fail("a batch of {} rows and {} outputs is over this program's {} and {}", batch.rows(), batch.outputs.size(),
           max_rows(batch.role), capacity_.outputs);
    }
    start_.batch = uploader_.upload(batch);
    start_.embedded = batch.embedded;
    for (const Op& op : graph_.ops) {
      if (const auto* ngrams = std::get_if<EmbedNgrams>(&op)) write(ngrams->out, embed_ngrams(*ngrams->table, batch));
    }
    if (cudaGraphExec_t graph = batch.role == Role::decode && offloaded_.empty() ? captured() : nullptr) {
      check(cudaGraphLaunch(graph, device().stream()), "start a graph");
    } else {
      enqueue_batch();
    }
  }

  std::span<const float> read(Value result) override {
    const size_t count = static_cast<size_t>(start_.rows(result)) * start_.width(result);
    floats_.resize(std::max(floats_.size(), count));
    read_into(result, std::span(floats_).first(count));
    return std::span(floats_).first(count);
  }

  void read_into(Value result, std::span<float> rows) override {
    device().download(rows.data(), start_.at(result), rows.size_bytes());
  }

  std::span<const Sampled> sampled() override {
    device().wait();
    sampled_.resize(start_.batch.sampling == nullptr ? 0 : start_.batch.output_count);
    for (size_t output = 0; output < sampled_.size(); ++output) {
      const SampleResult& sample = samples_.get()[output];
      sampled_[output] = {
          sample.token, sample.log_probability, {sample.alternatives, sample.alternatives + sample.count}};
    }
    return sampled_;
  }

 private:
  struct Capture {
    BatchView batch;
    int steps = 0;
    GraphExec graph;
  };

  Device& device() const { return start_.device; }

  template <class Element>
  Element* own(size_t count, std::string_view purpose) {
    return reinterpret_cast<Element*>(memory_.emplace_back(device().allocate(count * sizeof(Element), purpose)).get());
  }

  void enqueue_batch() {
    Run run = start_;
    enqueue_all(run, [&](const Op& op) {
      if (const auto* linear = std::get_if<Linear>(&op);
          linear && run.batch.role == Role::decode && has_cpu_copy(*linear))
        return cpu_matmuls_.try_emplace(linear, *machine_.cpu, *linear, run).first->second.multiply(run);
      machine_.streamer.with_matrices(op, [&] { enqueue_ops({&op, 1}, run); });
    });
  }

  // Null while the batch's size is new.
  cudaGraphExec_t captured() {
    auto found = std::ranges::find(captures_, start_.batch, &Capture::batch);
    if (found == captures_.end()) {
      if (captures_.size() == max_captures) captures_.pop_front();
      found = captures_.insert(captures_.end(), {start_.batch});
    }
    if (!found->graph && found->steps++ >= uncaptured_steps) {
      cudaGraphExec_t executable = nullptr;
      check(cudaGraphInstantiate(&executable, capture().get()), "compile a graph");
      found->graph.reset(executable);
    }
    return found->graph.get();
  }

  CapturedGraph capture() {
    check(cudaStreamBeginCapture(device().stream(), cudaStreamCaptureModeRelaxed), "capture a graph");
    cudaGraph_t graph = nullptr;
    try {
      enqueue_batch();
    } catch (...) {
      if (cudaStreamEndCapture(device().stream(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    check(cudaStreamEndCapture(device().stream(), &graph), "capture a graph");
    return CapturedGraph(graph);
  }

  BatchUploader uploader_;
  std::vector<Buffer> memory_;
  Pinned<SampleResult> samples_;
  std::deque<Capture> captures_;
  std::map<const Linear*, CpuMatmul> cpu_matmuls_;
  std::vector<float> floats_;
  std::vector<Sampled> sampled_;
};

}  // namespace

std::unique_ptr<Program> make_program(const Machine& machine, const Graph& graph, Capacity capacity) {
  return std::make_unique<CudaProgram>(machine, graph, capacity);
}

size_t measure_program(const Machine& machine, const Graph& graph, Capacity capacity) {
  return PlannedGraph(machine, graph, capacity).bytes();
}

}  // namespace silt::cuda
