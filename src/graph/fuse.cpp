#include "graph/fuse.h"

#include <tuple>
#include <utility>

namespace silt {
namespace {

class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : ops_(graph.ops), consumers_(graph.shapes.size()), producer_(graph.shapes.size(), -1), folded_(ops_.size()) {
    for (const Value result : graph.results) ++consumers_[result.id];
    for (int index = 0; index < std::ssize(ops_); ++index) {
      const Operands all = operands(ops_[index]);
      for (const Value value : all.reads) ++consumers_[value.id];
      for (const Value value : all.writes) producer_[value.id] = index;
    }
  }

  void fold_norm(Linear& linear) {
    const auto* norm = single_use_producer<RmsNorm>(linear.x);
    if (norm == nullptr) return;
    folded_[producer_[linear.x.id]] = true;
    linear.norm = norm->norm;
    linear.x = norm->x;
  }

  void fold_glu(const Glu& glu, int index) {
    auto* linear = single_use_producer<Linear>(glu.gate);
    if (linear == nullptr || linear != single_use_producer<Linear>(glu.up) || linear->segments.size() != 2) return;
    Linear::Segment& gate = linear->segments[0];
    Linear::Segment& up = linear->segments[1];
    if (gate.out != glu.gate || gate.bias != nullptr || up.bias != nullptr) return;
    gate.out = up.out = {};
    linear->glu = glu.out;
    absorb(index, glu.out, glu.gate);
  }

  void fold_residual(const Add& add, int index) {
    for (const auto& [matmul_out, residual] : {std::pair{add.b, add.a}, std::pair{add.a, add.b}}) {
      auto* linear = single_use_producer<Linear>(matmul_out);
      if (linear == nullptr || linear->segments.size() != 1 || linear->residual) continue;
      if (producer_[residual.id] > producer_[matmul_out.id]) continue;
      linear->residual = residual;
      linear->segments[0].out = add.out;
      return absorb(index, add.out, matmul_out);
    }
  }

  void fold_norm(Experts& experts, int index) {
    const Value normed = experts.x;
    const auto* norm = producer_of<RmsNorm>(normed);
    if (norm == nullptr) return;
    std::vector<Linear*> matmuls;
    for (int at = producer_[normed.id]; at < index; ++at) {
      if (auto* linear = std::get_if<Linear>(&ops_[at]); linear != nullptr && linear->x == normed)
        matmuls.push_back(linear);
    }
    if (std::ssize(matmuls) + 1 != consumers_[normed.id]) return;
    folded_[producer_[normed.id]] = true;
    std::tie(experts.x, experts.norm) = std::tie(norm->x, norm->norm);
    for (Linear* linear : matmuls) std::tie(linear->x, linear->norm) = std::tie(norm->x, norm->norm);
  }

  void fold_norm(const StreamNorm& norm, int index) {
    auto* write = producer_of<WriteStreams>(norm.x);
    if (write == nullptr || write->norm || write->streams != norm.streams) return;
    write->norm = norm;
    absorb(index, norm.out, norm.x);
  }

  void fold_gates(ReadStreams& read) {
    const auto* linear = single_use_producer<Linear>(read.gates);
    if (linear == nullptr || linear->segments.size() != 1 || linear->segments[0].bias != nullptr) return;
    const auto* silu = single_use_producer<Silu>(linear->x);
    if (silu == nullptr || linear->norm || linear->residual) return;
    read.silu = *silu;
    read.gate_weight = linear->segments[0].weight;
    folded_[producer_[read.gates.id]] = folded_[producer_[linear->x.id]] = true;
  }

  void drop_folded() {
    std::vector<Op> kept;
    for (size_t index = 0; index < ops_.size(); ++index) {
      if (!folded_[index]) kept.push_back(std::move(ops_[index]));
    }
    ops_ = std::move(kept);
  }

 private:
  // The op that writes a value, if it is of this kind.
  template <class Kind>
  Kind* producer_of(Value value) {
    const int index = producer_[value.id];
    return index >= 0 ? std::get_if<Kind>(&ops_[index]) : nullptr;
  }

  // The same for a value with one reader.
  template <class Kind>
  Kind* single_use_producer(Value value) {
    return consumers_[value.id] == 1 ? producer_of<Kind>(value) : nullptr;
  }

  void absorb(int index, Value out, Value former) {
    folded_[index] = true;
    producer_[out.id] = producer_[former.id];
  }

  std::vector<Op>& ops_;
  std::vector<int> consumers_;
  std::vector<int> producer_;  // -1 for an input
  std::vector<bool> folded_;
};

}  // namespace

Graph fuse(Graph graph, Fusions fusions) {
  Fuser fuser(graph);
  for (int index = 0; index < std::ssize(graph.ops); ++index) {
    Op& op = graph.ops[index];
    if (auto* linear = std::get_if<Linear>(&op); linear != nullptr && fusions.norm) fuser.fold_norm(*linear);
    if (const auto* glu = std::get_if<Glu>(&op); glu != nullptr && fusions.glu) fuser.fold_glu(*glu, index);
    if (const auto* add = std::get_if<Add>(&op); add != nullptr && fusions.residual) fuser.fold_residual(*add, index);
    if (auto* experts = std::get_if<Experts>(&op); experts != nullptr && fusions.experts)
      fuser.fold_norm(*experts, index);
    if (const auto* norm = std::get_if<StreamNorm>(&op); norm != nullptr && fusions.streams)
      fuser.fold_norm(*norm, index);
    if (auto* read = std::get_if<ReadStreams>(&op); read != nullptr && fusions.streams) fuser.fold_gates(*read);
  }
  fuser.drop_folded();
  return graph;
}

}  // namespace silt
