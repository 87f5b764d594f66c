#include "graph/ops.h"

namespace silt {
namespace {

Operands of(const Embed& op) { return {{}, {op.out}}; }
Operands of(const RmsNorm& op) { return {{op.x}, {op.out}}; }
Operands of(const Glu& op) { return {{op.gate, op.up}, {op.out}}; }
Operands of(const Add& op) { return {{op.a, op.b}, {op.out}}; }
Operands of(const Select& op) { return {{op.x}, {op.out}}; }
Operands of(const Attention& op) { return {{op.q, op.k, op.v}, {op.out}}; }
Operands of(const DeltaNet& op) { return {{op.qkv, op.z, op.a, op.b}, {op.out}}; }
Operands of(const Pocket& op) { return {{op.x, op.residual}, {op.out}}; }
Operands of(const Sample& op) { return {{op.logits}, {}}; }
Operands of(const CrossEntropy& op) { return {{op.logits}, {op.loss, op.gradient}}; }
Operands of(const RmsNormBackward& op) { return {{op.x, op.d_out}, {op.d_x}}; }
Operands of(const GluBackward& op) { return {{op.gate, op.up, op.d_out}, {op.d_gate, op.d_up}}; }
Operands of(const SelectBackward& op) { return {{op.d_out}, {op.d_x}}; }

Operands of(const Linear& op) {
  Operands all{{op.x, op.residual}, {op.glu}};
  for (const Linear::Segment& segment : op.segments) all.writes.push_back(segment.out);
  return all;
}

Operands of(const LinearBackward& op) {
  Operands all{{}, {op.d_x}};
  for (const LinearBackward::Segment& segment : op.segments) all.reads.push_back(segment.d_out);
  return all;
}

Operands of(const AttentionBackward& op) {
  return {{op.forward.q, op.forward.k, op.forward.v, op.forward.out, op.d_out}, {op.d_q, op.d_k, op.d_v}};
}

Operands of(const DeltaNetBackward& op) {
  return {{op.forward.qkv, op.forward.z, op.forward.a, op.forward.b, op.d_out}, {op.d_qkv, op.d_z, op.d_a, op.d_b}};
}

}  // namespace

Operands operands(const Op& op) {
  Operands all = std::visit([](const auto& kind) { return of(kind); }, op);
  std::erase(all.reads, Value{});
  std::erase(all.writes, Value{});
  return all;
}

}  // namespace silt
