#include "engine/memory_budget.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/system.h"

namespace silt {
namespace {

constexpr int min_default_context = 8192;  // weights are offloaded to make room for this many tokens
constexpr BatchSizes smallest_batches{.prefill = 512, .decode = 32};
constexpr size_t largest_default_prompt_cache = 16'000'000'000;
constexpr size_t low_memory_state_bytes = size_t{512} << 20U;
constexpr double pinnable_share = 0.85;  // of the host's available memory

// One sequence's pages besides those of its tokens, and its recurrent states: a copy on write of each, and one more of
// each for drafts.
constexpr size_t spare_pages = 2;
constexpr size_t recurrent_copies = 3;

// A lesson at its smallest: two probes and a backward pass, which keeps each activation of the upper layers.
constexpr int lesson_programs = 3;
constexpr int lesson_probe_rows = 1024;
constexpr size_t lesson_backward_rows = 96;
constexpr size_t lesson_sequences = 16;

// The matrices of one op, which are offloaded together.
struct MatrixGroup {
  std::set<const Weight*> matrices;
  size_t bytes = 0;
};

class BudgetPlanner {
 public:
  BudgetPlanner(Backend& backend, const Model& model, const DraftNetwork* network, const BudgetWishes& wishes)
      : backend_(backend),
        traits_(backend.traits()),
        wishes_(wishes),
        graph_(forward_graph(model)),
        page_bytes_(backend.state_bytes(StateKind::page, network ? network->state() : model.state())),
        recurrent_bytes_(backend.state_bytes(StateKind::recurrent, network ? network->state() : model.state())),
        full_context_(wishes.context > 0 ? wishes.context : model.context()),
        wanted_context_(wishes.context > 0 ? wishes.context : std::min(full_context_, min_default_context)),
        host_room_(static_cast<size_t>(static_cast<double>(available_memory()) * pinnable_share)) {
    budget_.total = backend.free_bytes() + traits_.driver_bytes;
    if (wishes.memory > 0) budget_.total = std::min(budget_.total, wishes.memory);
    budget_.runtime = traits_.driver_bytes + traits_.reserve_bytes;
    budget_.has_draft_network = network != nullptr;
    if (network != nullptr) {
      draft_graph_.emplace();
      draft_graph_->sample(network->forward(*draft_graph_).logits, network->vocabulary());
    }
    count_weights(model, network);
  }

  // Each step gives up more speed than the one before it.
  MemoryBudget plan() {
    BatchSizes sizes = backend_.batch_sizes();
    if (traits_.weights_in_file) {
      sizes.decode = static_cast<int>(
          std::clamp<size_t>(low_memory_state_bytes / (page_bytes_ + recurrent_bytes_), 1, sizes.decode));
    }
    set_batch_sizes(sizes);
    budget_.needed = taken() + wanted_states();
    const auto is_short = [&] { return spare() < std::max(sequence_bytes(full_context_), wanted_states()); };
    if (traits_.is_discrete && is_short() && table_.bytes <= host_room_) offload(table_, Offload::table);
    while (is_short() && (spare() < wanted_states() || spare() < 2 * budget_.buffers) && halve_batches()) continue;
    if (traits_.is_discrete && spare() < wanted_states()) {
      // Each prefill batch brings the offloaded weights over once, so large batches are worth their memory.
      set_batch_sizes({sizes.prefill, std::min(sizes.decode, smallest_batches.decode)});
      while (budget_.buffers > budget_.total / 10 && halve_batches()) continue;
      offload_experts();
      offload_matmuls();
      grow_expert_cache();
    }
    return finish();
  }

 private:
  MatrixGroup group_of(std::set<const Weight*> matrices) const {
    MatrixGroup group{std::move(matrices)};
    for (const Weight* matrix : group.matrices) group.bytes += backend_.matrix_bytes(*matrix);
    return group;
  }

  // The LM head stays on the device, and so do the matmuls that a backend may fuse into ReadStreams.
  void count_weights(const Model& model, const DraftNetwork* network) {
    std::set<const Weight*> all;
    for (const Op& op : graph_.ops) {
      const std::set<const Weight*> matrices = matrices_of(op);
      all.insert(matrices.begin(), matrices.end());
      if (std::holds_alternative<ReadStreams>(op)) matmuls_.pop_back();
      if (matrices.empty() || matrices.contains(model.head_matrix())) continue;
      if (std::holds_alternative<Embed>(op)) table_ = group_of(matrices);
      if (std::holds_alternative<Experts>(op)) experts_.push_back(group_of(matrices));
      if (std::holds_alternative<Linear>(op)) matmuls_.push_back(group_of(matrices));
    }
    if (draft_graph_) {
      for (const Op& op : draft_graph_->ops) all.merge(matrices_of(op));
    }
    const size_t draft_bytes = network != nullptr ? network->bytes() : 0;
    size_t parameters = model.totals().bytes + draft_bytes;
    for (const Weight* matrix : all) {
      parameters -= std::min(parameters, byte_count(matrix->type, int64_t{matrix->rows} * matrix->columns));
    }
    budget_.weights = traits_.weights_in_file ? model.totals().converted_bytes : group_of(all).bytes + parameters;
  }

  size_t sequence_bytes(int tokens) const {
    return ((tokens + page_tokens - 1) / page_tokens + spare_pages) * page_bytes_ + recurrent_copies * recurrent_bytes_;
  }

  size_t wanted_states() const {
    return sequence_bytes(wanted_context_) +
           (wishes_.teaches ? lesson_sequences * (spare_pages * page_bytes_ + recurrent_bytes_) : 0);
  }

  size_t taken() const {
    return budget_.runtime + budget_.weights + budget_.expert_cache + budget_.buffers + budget_.lessons;
  }
  size_t spare() const { return budget_.total - std::min(budget_.total, taken()); }

  void set_batch_sizes(BatchSizes sizes) {
    budget_.batch_sizes = sizes_ = sizes;
    const Capacity capacity = serving_capacity(sizes.prefill, sizes.decode);
    budget_.buffers = backend_.program_bytes(graph_, capacity);
    if (draft_graph_) budget_.buffers += backend_.program_bytes(*draft_graph_, capacity);
    if (!wishes_.teaches) return;
    size_t row_elements = 0;
    for (const Shape& shape : graph_.shapes) row_elements += shape.width;
    budget_.lessons =
        lesson_programs * backend_.program_bytes(graph_, {std::max(sizes.prefill, lesson_probe_rows), 1}) +
        lesson_backward_rows * row_elements * sizeof(float);
  }

  bool halve_batches() {
    if (sizes_.prefill <= smallest_batches.prefill) return false;
    set_batch_sizes({sizes_.prefill / 2, std::max(sizes_.decode / 2, smallest_batches.decode)});
    return true;
  }

  void offload(const MatrixGroup& group, Offload kind) {
    for (const Weight* matrix : group.matrices) budget_.offloaded[matrix->name] = kind;
    budget_.weights -= group.bytes;
    budget_.host += group.bytes;
  }

  // All of them, or as many layers' as the host can hold.
  void offload_experts() {
    for (const MatrixGroup& layer : experts_) {
      if (budget_.host + layer.bytes > host_room_) break;
      offload(layer, Offload::experts);
      budget_.expert_cache = std::max(budget_.expert_cache, layer.bytes + layer.bytes / 20);  // slots are padded
    }
  }

  // The largest go first: each costs a round trip to the CPU, and they lie evenly over the layers, so that prefill
  // hides their copies behind the ops between them.
  void offload_matmuls() {
    if (spare() >= wanted_states()) return;
    std::ranges::stable_sort(matmuls_, std::greater(), &MatrixGroup::bytes);
    budget_.buffers += 2 * matmuls_.front().bytes;
    const size_t before = budget_.host;
    for (const MatrixGroup& matmul : matmuls_) {
      if (spare() < wanted_states() && budget_.host + matmul.bytes <= host_room_) offload(matmul, Offload::streamed);
    }
    const size_t cpu_copy = budget_.host - before;
    if (budget_.host + cpu_copy > host_room_ || environment("SILT_OFFLOAD") == "stream") return;
    budget_.host += cpu_copy;
    for (auto& [name, kind] : budget_.offloaded) kind = kind == Offload::streamed ? Offload::cpu : kind;
  }

  void grow_expert_cache() {
    if (budget_.expert_cache > 0) budget_.expert_cache += spare() - std::min(spare(), wanted_states());
  }

  MemoryBudget finish() {
    budget_.states = spare();
    if (const size_t least = sequence_bytes(1); budget_.states < least) {
      const auto size = [](size_t bytes) { return human_bytes(static_cast<double>(bytes)); };
      fail("not enough memory: the model needs {} for weights and {} to run on the {} device, and {} is {}",
           size(budget_.weights + budget_.expert_cache),
           size(budget_.runtime + budget_.buffers + budget_.lessons + least), backend_.name(), size(budget_.total),
           budget_.total == wishes_.memory ? "allowed; raise --gpu-memory" : "free; use a smaller or quantised file");
    }
    const size_t pages = page_bytes_ == 0 ? INT_MAX : (budget_.states - sequence_bytes(0)) / page_bytes_;
    budget_.context = static_cast<int>(std::min<size_t>(full_context_, pages * page_tokens));
    budget_.is_context_final = budget_.context < (traits_.is_discrete ? wanted_context_ : full_context_);
    const bool is_ours = traits_.is_discrete || budget_.total == wishes_.memory;  // otherwise other programs need some
    budget_.prompt_cache = std::min(budget_.states / (is_ours ? 1 : 4), largest_default_prompt_cache);
    return budget_;
  }

  static std::set<const Weight*> matrices_of(const Op& op) {
    if (const auto* embed = std::get_if<Embed>(&op)) return {embed->table};
    if (const auto* experts = std::get_if<Experts>(&op)) return {experts->gate, experts->up, experts->down};
    std::set<const Weight*> matrices;
    if (const auto* linear = std::get_if<Linear>(&op)) {
      for (const Linear::Segment& segment : linear->segments) matrices.insert(segment.weight);
    }
    return matrices;
  }

  Backend& backend_;
  BackendTraits traits_;
  BudgetWishes wishes_;
  Graph graph_;
  std::optional<Graph> draft_graph_;
  size_t page_bytes_;
  size_t recurrent_bytes_;
  int full_context_;
  int wanted_context_;
  size_t host_room_;
  MatrixGroup table_;  // empty if it is also the LM head
  std::vector<MatrixGroup> experts_;
  std::vector<MatrixGroup> matmuls_;
  BatchSizes sizes_;
  MemoryBudget budget_;
};

}  // namespace

bool MemoryBudget::offloads(Offload kind) const {
  return std::ranges::any_of(offloaded, [&](const auto& entry) { return entry.second == kind; });
}

// Where memory is short, the draft network stays only if it is small.
MemoryBudget plan_budget(Backend& backend, const Model& model, const DraftNetwork* network,
                         const BudgetWishes& wishes) {
  MemoryBudget plain = BudgetPlanner(backend, model, nullptr, wishes).plan();
  if (network == nullptr) return plain;
  try {
    const MemoryBudget drafting = BudgetPlanner(backend, model, network, wishes).plan();
    const bool is_small = network->bytes() <= plain.total / 8 && drafting.context >= plain.context / 2;
    return drafting.needed <= drafting.total || is_small ? drafting : plain;
  } catch (const Error&) {
    return plain;
  }
}

std::string describe(const MemoryBudget& budget) {
  const auto size = [](size_t bytes) { return human_bytes(static_cast<double>(bytes)); };
  std::string line = text("{}: weights {}", size(budget.total), size(budget.weights));
  for (const auto& [name, bytes] : {std::pair{"expert cache", budget.expert_cache},
                                    {"buffers", budget.buffers},
                                    {"lessons", budget.lessons},
                                    {"runtime", budget.runtime},
                                    {"states", budget.states}}) {
    if (bytes > 0) line += text(", {} {}", name, size(bytes));
  }
  line += text("; context {}", budget.context);
  if (budget.host > 0) line += text("; {} of host memory for", size(budget.host));
  const char* joint = "";
  for (const auto& [kind, name] : {std::pair{Offload::table, "the embedding table"},
                                   {Offload::experts, "the experts"},
                                   {Offload::streamed, "streamed matrices"},
                                   {Offload::cpu, "matrices that the CPU decodes"}}) {
    if (budget.offloads(kind)) line += text("{} {}", std::exchange(joint, " and"), name);
  }
  return line;
}

Graph forward_graph(const Model& model) {
  Graph graph;
  const Value x = model.run_layers(graph, model.embed(graph), 0, static_cast<int>(model.layers().size()));
  graph.sample(graph.result(model.head(graph, x)), model.vocabulary());
  return graph;
}

}  // namespace silt
