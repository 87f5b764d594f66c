#include "graph/backward.h"

#include <algorithm>

#include "base/error.h"

namespace silt {
namespace {

// Visits ops from last to first, and keeps the sum of the gradients that have reached each value.
class Tape {
 public:
  Tape(Graph& graph, Value x) : graph_(graph), varies_(graph.shapes.size()), gradients_(graph.shapes.size()) {
    varies_[x.id] = true;
    for (const Op& op : graph.ops) {
      const Operands all = operands(op);
      if (!any_varies(all.reads)) continue;
      for (const Value value : all.writes) varies_[value.id] = true;
    }
  }

  Value gradient(Value value) const { return gradients_[value.id]; }

  void send(Value to, Value part) {
    if (to && varies_[to.id]) gradients_[to.id] = gradient(to) ? graph_.add(gradient(to), part) : part;
  }

  bool passes_through(const Op& op) const {
    const Operands all = operands(op);
    return any_varies(all.reads) && std::ranges::any_of(all.writes, [&](Value out) { return gradient(out).id >= 0; });
  }

  void operator()(const RmsNorm& op) {
    send(op.x, append(RmsNormBackward{op.x, op.norm, gradient(op.out), like(op.x)}).d_x);
  }

  void operator()(const Linear& op) {
    LinearBackward backward{.d_x = like(op.x)};
    for (const Linear::Segment& segment : op.segments) {
      if (gradient(segment.out)) backward.segments.push_back({segment.weight, gradient(segment.out)});
    }
    send(op.x, append(backward).d_x);
  }

  void operator()(const Glu& op) {
    const auto backward = append(GluBackward{op.gate, op.up, gradient(op.out), like(op.gate), like(op.up)});
    send(op.gate, backward.d_gate);
    send(op.up, backward.d_up);
  }

  void operator()(const Add& op) {
    send(op.a, gradient(op.out));
    send(op.b, gradient(op.out));
  }

  void operator()(const Select& op) { send(op.x, append(SelectBackward{gradient(op.out), like(op.x)}).d_x); }

  void operator()(const Attention& op) {
    const auto backward = append(AttentionBackward{op, gradient(op.out), like(op.q), like(op.k), like(op.v)});
    send(op.q, backward.d_q);
    send(op.k, backward.d_k);
    send(op.v, backward.d_v);
  }

  void operator()(const DeltaNet& op) {
    const auto backward =
        append(DeltaNetBackward{op, gradient(op.out), like(op.qkv), like(op.z), like(op.a), like(op.b)});
    send(op.qkv, backward.d_qkv);
    send(op.z, backward.d_z);
    send(op.a, backward.d_a);
    send(op.b, backward.d_b);
  }

  void operator()(const Experts& op) {
    const auto backward = append(ExpertsBackward{op, gradient(op.out), like(op.x), like(op.logits)});
    send(op.x, backward.d_x);
    send(op.logits, backward.d_logits);
    send(op.residual, backward.d_out);
  }

  void operator()(const StreamNorm& op) {
    send(op.x, append(StreamNormBackward{op, gradient(op.out), like(op.x)}).d_x);
  }

  void operator()(const Silu& op) { send(op.x, append(SiluBackward{op.x, gradient(op.out), like(op.x)}).d_x); }

  void operator()(const ReadStreams& op) {
    const auto backward = append(ReadStreamsBackward{op.x, op.gates, gradient(op.out), like(op.x), like(op.gates)});
    send(op.x, backward.d_x);
    send(op.gates, backward.d_gates);
  }

  void operator()(const WriteStreams& op) {
    if (!op.gates) fail("a gradient cannot pass into the embedding");
    const auto backward =
        append(WriteStreamsBackward{op.gates, op.gain, op.y, gradient(op.out), like(op.gates), like(op.y)});
    send(op.x, backward.d_out);
    send(op.gates, backward.d_gates);
    send(op.y, backward.d_y);
  }

  template <class Other>
  void operator()(const Other& op) {
    fail("this model cannot be taught: a gradient cannot pass through {} above the taught layer", feature_of(op));
  }

 private:
  bool any_varies(const std::vector<Value>& values) const {
    return std::ranges::any_of(values, [&](Value value) { return varies_[value.id]; });
  }

  Value like(Value value) { return graph_.make_value(graph_.shape(value)); }

  template <class Kind>
  Kind append(Kind op) {
    graph_.ops.emplace_back(op);
    return op;
  }

  Graph& graph_;
  std::vector<bool> varies_;  // whether a value depends on x
  std::vector<Value> gradients_;
};

}  // namespace

Value differentiate(Graph& graph, Value x, Value out, Value d_out) {
  Tape tape(graph, x);
  tape.send(out, d_out);
  for (size_t index = graph.ops.size(); index-- > 0;) {
    const Op op = graph.ops[index];  // a copy, since the list grows
    if (tape.passes_through(op)) std::visit(tape, op);
  }
  if (!tape.gradient(x)) fail("the loss does not depend on the value to be differentiated");
  return tape.gradient(x);
}

}  // namespace silt
