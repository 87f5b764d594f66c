#include "graph/ops.h"

#include "base/error.h"

namespace silt {
namespace {

Operands of(const Embed& op) { return {{}, {op.out}}; }
Operands of(const RmsNorm& op) { return {{op.x}, {op.out}}; }
Operands of(const LayerNorm& op) { return {{op.x}, {op.out}}; }
Operands of(const Gelu& op) { return {{op.x}, {op.out}}; }
Operands of(const BidirectionalAttention& op) { return {{op.q, op.k, op.v, op.rotations}, {op.out}}; }
Operands of(const Glu& op) { return {{op.gate, op.up}, {op.out}}; }
Operands of(const Add& op) { return {{op.a, op.b}, {op.out}}; }
Operands of(const Select& op) { return {{op.x}, {op.out}}; }
Operands of(const Attention& op) { return {{op.q, op.k, op.v, op.blocks}, {op.out}}; }
Operands of(const DeltaNet& op) { return {{op.qkv, op.z, op.a, op.b}, {op.out}}; }
Operands of(const Pocket& op) { return {{op.x, op.residual}, {op.out}}; }
Operands of(const Sample& op) { return {{op.logits}, {}}; }
Operands of(const CrossEntropy& op) { return {{op.logits}, {op.loss, op.gradient}}; }
Operands of(const RmsNormBackward& op) { return {{op.x, op.d_out}, {op.d_x}}; }
Operands of(const GluBackward& op) { return {{op.gate, op.up, op.d_out}, {op.d_gate, op.d_up}}; }
Operands of(const SelectBackward& op) { return {{op.d_out}, {op.d_x}}; }
Operands of(const SelectBlocks& op) { return {{op.q, op.k}, {op.out}}; }
Operands of(const Experts& op) { return {{op.x, op.logits, op.residual}, {op.choices, op.out}}; }
Operands of(const StreamNorm& op) { return {{op.x}, {op.out}}; }
Operands of(const Silu& op) { return {{op.x}, {op.out}}; }
Operands of(const WriteStreams& op) { return {{op.x, op.gates, op.y}, {op.out, op.norm ? op.norm->out : Value{}}}; }
Operands of(const MatchStreams& op) { return {{op.a, op.b}, {op.out}}; }
Operands of(const EmbedNgrams& op) { return {{}, {op.out}}; }
Operands of(const DilatedConvolution& op) { return {{op.x}, {op.out}}; }
Operands of(const StreamNormBackward& op) { return {{op.forward.x, op.d_out}, {op.d_x}}; }
Operands of(const SiluBackward& op) { return {{op.x, op.d_out}, {op.d_x}}; }
Operands of(const ReadStreamsBackward& op) { return {{op.x, op.gates, op.d_out}, {op.d_x, op.d_gates}}; }
Operands of(const WriteStreamsBackward& op) { return {{op.gates, op.y, op.d_out}, {op.d_gates, op.d_y}}; }

Operands of(const ReadStreams& op) {
  if (op.silu) return {{op.x, op.silu->x}, {op.silu->out, op.gates, op.out}};
  return {{op.x, op.gates}, {op.out}};
}

Operands of(const ExpertsBackward& op) {
  return {{op.forward.x, op.forward.logits, op.forward.choices, op.d_out}, {op.d_x, op.d_logits}};
}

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
  return {{op.forward.q, op.forward.k, op.forward.v, op.forward.blocks, op.forward.out, op.d_out},
          {op.d_q, op.d_k, op.d_v}};
}

Operands of(const DeltaNetBackward& op) {
  return {{op.forward.qkv, op.forward.z, op.forward.a, op.forward.b, op.d_out}, {op.d_qkv, op.d_z, op.d_a, op.d_b}};
}

template <class... Kinds>
bool is_any(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

}  // namespace

std::string_view feature_of(const Op& op) {
  if (is_any<Attention, AttentionBackward>(op)) return "attention";
  if (is_any<DeltaNet, DeltaNetBackward>(op)) return "Gated DeltaNet";
  if (is_any<SelectBlocks>(op)) return "sparse attention";
  if (is_any<Experts, ExpertsBackward>(op)) return "a mixture of experts";
  if (is_any<MatchStreams, EmbedNgrams, DilatedConvolution>(op)) return "an n-gram embedding (PLE)";
  if (is_any<WriteStreams, WriteStreamsBackward>(op)) return "hyper-connections or a shared expert";
  if (is_any<StreamNorm, StreamNormBackward, Silu, SiluBackward, ReadStreams, ReadStreamsBackward>(op)) {
    return "hyper-connections";
  }
  if (is_any<LayerNorm, Gelu, BidirectionalAttention>(op)) return "an encoder";
  if (is_any<Pocket>(op)) return "a pocket";
  return is_any<Sample, CrossEntropy>(op) ? "sampling or a loss" : "a dense layer";
}

void refuse(std::string_view backend, const Op& op) {
  fail("the {} device cannot run a model with {}; use --device cpu", backend, feature_of(op));
}

Operands operands(const Op& op) {
  Operands all = std::visit([](const auto& kind) { return of(kind); }, op);
  std::erase(all.reads, Value{});
  std::erase(all.writes, Value{});
  return all;
}

}  // namespace silt
