#include "graph/backward.h"

#include <algorithm>

#include "base/error.h"

namespace silt {
namespace {

// Visits ops in reverse order, and accumulates each value's gradient.
class Tape {
 public:
  Tape(Graph& graph, Value x) : graph_(graph), requires_grad_(graph.shapes.size()), gradients_(graph.shapes.size()) {
    requires_grad_[x.id] = true;
    for (const Op& op : graph.ops) {
      const Operands all = operands(op);
      if (!any_requires_grad(all.reads)) continue;
      for (const Value value : all.writes) requires_grad_[value.id] = true;
    }
  }

  Value gradient(Value value) const { return gradients_[value.id]; }

  void accumulate(Value to, Value part) {
    if (to && requires_grad_[to.id]) gradients_[to.id] = gradient(to) ? graph_.add(gradient(to), part) : part;
  }

  bool needs_backward(const Op& op) const {
    const Operands all = operands(op);
    return any_requires_grad(all.reads) &&
           std::ranges::any_of(all.writes, [&](Value out) { return gradient(out).id >= 0; });
  }

  void operator()(const RmsNorm& op) {
    accumulate(op.x, append(RmsNormBackward{op.x, op.norm, gradient(op.out), value_like(op.x)}).d_x);
  }

  void operator()(const Linear& op) {
    LinearBackward backward{.d_x = value_like(op.x)};
    for (const Linear::Segment& segment : op.segments) {
      if (gradient(segment.out)) backward.segments.push_back({segment.weight, gradient(segment.out)});
    }
    accumulate(op.x, append(backward).d_x);
  }

  void operator()(const Glu& op) {
    const auto backward = append(GluBackward{op.gate, op.up, gradient(op.out), value_like(op.gate), value_like(op.up)});
    accumulate(op.gate, backward.d_gate);
    accumulate(op.up, backward.d_up);
  }

  void operator()(const Add& op) {
    accumulate(op.a, gradient(op.out));
    accumulate(op.b, gradient(op.out));
  }

  void operator()(const Select& op) {
    accumulate(op.x, append(SelectBackward{gradient(op.out), value_like(op.x)}).d_x);
  }

  void operator()(const Attention& op) {
    const auto backward =
        append(AttentionBackward{op, gradient(op.out), value_like(op.q), value_like(op.k), value_like(op.v)});
    accumulate(op.q, backward.d_q);
    accumulate(op.k, backward.d_k);
    accumulate(op.v, backward.d_v);
  }

  void operator()(const DeltaNet& op) {
    const auto backward = append(DeltaNetBackward{op, gradient(op.out), value_like(op.qkv), value_like(op.z),
                                                  value_like(op.a), value_like(op.b)});
    accumulate(op.qkv, backward.d_qkv);
    accumulate(op.z, backward.d_z);
    accumulate(op.a, backward.d_a);
    accumulate(op.b, backward.d_b);
  }

  void operator()(const Experts& op) {
    const auto backward = append(ExpertsBackward{op, gradient(op.out), value_like(op.x), value_like(op.logits)});
    accumulate(op.x, backward.d_x);
    accumulate(op.logits, backward.d_logits);
    accumulate(op.residual, backward.d_out);
  }

  void operator()(const StreamNorm& op) {
    accumulate(op.x, append(StreamNormBackward{op, gradient(op.out), value_like(op.x)}).d_x);
  }

  void operator()(const Silu& op) {
    accumulate(op.x, append(SiluBackward{op.x, gradient(op.out), value_like(op.x)}).d_x);
  }

  void operator()(const ReadStreams& op) {
    const auto backward =
        append(ReadStreamsBackward{op.x, op.gates, gradient(op.out), value_like(op.x), value_like(op.gates)});
    accumulate(op.x, backward.d_x);
    accumulate(op.gates, backward.d_gates);
  }

  void operator()(const WriteStreams& op) {
    if (!op.gates) fail("a gradient cannot pass into the embedding");
    const auto backward =
        append(WriteStreamsBackward{op.gates, op.gain, op.y, gradient(op.out), value_like(op.gates), value_like(op.y)});
    accumulate(op.x, backward.d_out);
    accumulate(op.gates, backward.d_gates);
    accumulate(op.y, backward.d_y);
  }

  template <class Other>
  void operator()(const Other& op) {
    fail("this model cannot be taught: a gradient cannot pass through {} above the taught layer", feature_of(op));
  }

 private:
  bool any_requires_grad(const std::vector<Value>& values) const {
    return std::ranges::any_of(values, [&](Value value) { return requires_grad_[value.id]; });
  }

  Value value_like(Value value) { return graph_.make_value(graph_.shape(value)); }

  template <class Kind>
  Kind append(Kind op) {
    graph_.ops.emplace_back(op);
    return op;
  }

  Graph& graph_;
  std::vector<bool> requires_grad_;  // whether a value depends on x
  std::vector<Value> gradients_;
};

}  // namespace

Value differentiate(Graph& graph, Value x, Value out, Value d_out) {
  Tape tape(graph, x);
  tape.accumulate(out, d_out);
  for (size_t index = graph.ops.size(); index-- > 0;) {
    const Op op = graph.ops[index];  // a copy, since the list grows
    if (tape.needs_backward(op)) std::visit(tape, op);
  }
  if (!tape.gradient(x)) fail("the loss does not depend on the value to be differentiated");
  return tape.gradient(x);
}

}  // namespace silt
