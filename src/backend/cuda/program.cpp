#include "backend/cuda/program.h"

#include <deque>
#include <limits>

#include "backend/cuda/chain/chain.h"
#include "backend/ngrams.h"
#include "base/error.h"
#include "graph/fuse.h"

namespace silt::cuda {
namespace {

constexpr size_t max_captures = 256;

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

void enqueue_all(Run& run) {
  for (run.later = run.graph.ops; !run.later.empty();) {
    run.scratch.reset();
    run.counters.reset();
    if (try_chain(run)) continue;
    const Op& next = run.later.front();
    run.later = run.later.subspan(1);
    std::visit([&](const auto& op) { enqueue(op, run); }, next);
  }
  fill_not_ready(run.stale_polled, run.device);
}

class CudaProgram final : public Program {
 public:
  CudaProgram(Device& device, Blas& blas, const Graph& graph, Capacity capacity)
      : graph_(fuse(graph, {.norm = true, .glu = true, .residual = true, .experts = true, .streams = true})),
        plan_(plan_memory(graph_, capacity)),
        last_uses_(find_last_uses(graph_)),
        capacity_(capacity),
        uploader_(device),
        start_{.device = device, .blas = blas, .graph = graph_, .plan = plan_, .last_uses = last_uses_} {
    start_.arena = own<float>(plan_.size, "activations");
    allocate_scratch();
    start_.polled_arenas = own<std::byte>(2 * polled_arena_bytes, "working memory");
    fill_not_ready({start_.polled_arenas, 2 * polled_arena_bytes}, device);
    samples_ = allocate_pinned<SampleResult>(std::max(capacity.outputs, 1));
    start_.samples = samples_.get();
  }

  CudaProgram(const CudaProgram&) = delete;
  CudaProgram& operator=(const CudaProgram&) = delete;
  ~CudaProgram() override { cudaStreamSynchronize(device().stream()); }

  void write(Value input, std::span<const float> rows) override {
    device().upload(start_.at(input), rows.data(), rows.size_bytes());
  }

  void submit(const Batch& batch) override {
    const int max_rows = batch.role == Role::decode ? std::min(capacity_.tokens, max_decode_rows) : capacity_.tokens;
    if (batch.rows() > max_rows || std::ssize(batch.outputs) > capacity_.outputs) {
      fail("a batch of {} rows and {} outputs is over this program's {} and {}", batch.rows(), batch.outputs.size(),
           max_rows, capacity_.outputs);
    }
    start_.batch = uploader_.upload(batch);
    for (const Op& op : graph_.ops) {
      if (const auto* ngrams = std::get_if<EmbedNgrams>(&op)) write(ngrams->out, embed_ngrams(*ngrams->table, batch));
    }
    if (batch.role == Role::decode) {
      check(cudaGraphLaunch(captured(), device().stream()), "start a graph");
    } else {
      Run run = start_;
      enqueue_all(run);
    }
  }

  std::span<const float> read(Value result) override {
    floats_.resize(static_cast<size_t>(start_.rows(result)) * start_.width(result));
    device().download(floats_.data(), start_.at(result), floats_.size() * sizeof(float));
    return floats_;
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
    GraphExec graph;
  };

  Device& device() const { return start_.device; }

  template <class Element>
  Element* own(size_t count, std::string_view purpose) {
    return reinterpret_cast<Element*>(memory_.emplace_back(device().allocate(count * sizeof(Element), purpose)).get());
  }

  // Sizes the scratch memory by a dry run of the largest batch for each choice of kernels.
  void allocate_scratch() {
    Run run = start_;
    run.dry_run = true;
    for (const auto& [role, rows] : {std::pair{Role::decode, max_decode_rows},
                                     {Role::prefill, max_fused_dequant_rows},
                                     {Role::prefill, std::numeric_limits<int>::max()}}) {
      run.batch = {.role = role,
                   .row_count = std::min(rows, capacity_.tokens),
                   .output_count = std::min(rows, capacity_.outputs),
                   .max_neurons = std::numeric_limits<int>::max()};
      enqueue_all(run);
    }
    start_.scratch = Scratch(own<std::byte>(run.scratch.peak(), "working memory"));
    auto* counters = own<std::byte>(run.counters.peak(), "working memory");
    check(cudaMemsetAsync(counters, 0, run.counters.peak(), device().stream()), "clear memory");
    start_.counters = Scratch(counters);
    const size_t operand_bytes = std::max(run.operands[0].peak(), run.operands[1].peak());
    for (Scratch& area : start_.operands) area = Scratch(own<std::byte>(operand_bytes, "working memory"));
  }

  cudaGraphExec_t captured() {
    for (const Capture& capture : captures_) {
      if (capture.batch == start_.batch) return capture.graph.get();
    }
    if (captures_.size() == max_captures) captures_.pop_front();
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, capture().get()), "compile a graph");
    return captures_.emplace_back(Capture{start_.batch, GraphExec(executable)}).graph.get();
  }

  CapturedGraph capture() const {
    check(cudaStreamBeginCapture(device().stream(), cudaStreamCaptureModeRelaxed), "capture a graph");
    cudaGraph_t graph = nullptr;
    try {
      Run run = start_;
      enqueue_all(run);
    } catch (...) {
      if (cudaStreamEndCapture(device().stream(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    check(cudaStreamEndCapture(device().stream(), &graph), "capture a graph");
    return CapturedGraph(graph);
  }

  Graph graph_;
  MemoryPlan plan_;
  std::vector<int> last_uses_;
  Capacity capacity_;
  BatchUploader uploader_;
  Run start_;  // the initial state of each run, with the last batch
  std::vector<Buffer> memory_;
  Pinned<SampleResult> samples_;
  std::deque<Capture> captures_;
  std::vector<float> floats_;
  std::vector<Sampled> sampled_;
};

}  // namespace

std::unique_ptr<Program> make_program(Device& device, Blas& blas, const Graph& graph, Capacity capacity) {
  return std::make_unique<CudaProgram>(device, blas, graph, capacity);
}

}  // namespace silt::cuda
