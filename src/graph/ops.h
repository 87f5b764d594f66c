// The ops that models are written in, each as large as one step of a layer. backend/reference is their specification.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/mrope.h"
#include "tensor/type.h"

namespace silt {

// An activation: a dense matrix of rows by features, written by exactly one op.
struct Value {
  int id = -1;

  explicit operator bool() const { return id >= 0; }
  bool operator==(const Value&) const = default;
};

// A weight as one backend holds it. Backends derive from this; ops point to it and do not own it.
struct Weight {
  std::string name;
  Type type = Type::f32;
  int rows = 0;
  int columns = 0;

  virtual ~Weight() = default;
};

// RMSNorm: x / sqrt(mean(x^2) + epsilon) * scale
struct Norm {
  const Weight* scale = nullptr;
  float epsilon = 0;
};

// Embedding lookup: the table's row for each of the batch's tokens, unless the batch gives that row itself.
struct Embed {
  const Weight* table;
  Value out;
};

struct RmsNorm {
  Value x;
  Norm norm;
  Value out;
};

// LayerNorm: RMSNorm of x - mean(x), plus the bias.
struct LayerNorm {
  Value x;
  Norm norm;
  const Weight* bias;
  Value out;
};

// Matmuls of one input with several matrices (a merged projection), each of its own type: out = weight * x + bias.
struct Linear {
  struct Segment {
    const Weight* weight;
    const Weight* bias = nullptr;
    Value out;
  };

  Value x;
  std::vector<Segment> segments;

  // Set by fuse() alone, and only for a backend that asks for them.
  std::optional<Norm> norm;  // applied to x first
  Value glu;                 // two segments without outputs of their own: glu = silu(first) * second
  Value residual;            // one segment: added to its output
};

// SwiGLU: silu(gate) * up
struct Glu {
  Value gate;
  Value up;
  Value out;
};

// GELU: x * (1 + erf(x / sqrt(2))) / 2, or its approximation x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2.
struct Gelu {
  enum class Form : uint8_t { erf, tanh };

  Value x;
  Form form;
  Value out;
};

struct Add {
  Value a;
  Value b;
  Value out;
};

// Gathers the rows of x that the batch names as outputs. If out is n times as wide, each is joined with the n - 1 after
// it. Such an output must then be a multiple of n, as must the batch's rows, and there is no gradient.
struct Select {
  Value x;
  Value out;
};

// Which of a head's R rotary dimensions RoPE pairs: i and i + R/2 (NeoX style), or 2i and 2i + 1 (GPT-J style).
enum class RopePairs : uint8_t { halves, adjacent };

// Causal grouped-query attention: QK norm, RoPE, the append to the paged KV cache, softmax, output gate. Query head h
// reads KV head h / (heads / kv_heads). Scores are scaled by 1 / sqrt(head_size).
struct Attention {
  Value q;  // [heads, head_size]; when gated, [heads, 2, head_size]: each query is followed by its gate
  Value k;  // [kv_heads, head_size]
  Value v;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;           // a multiple of 16, up to 256
  bool gated = false;          // multiplies the output by sigmoid(gate)
  std::optional<Norm> q_norm;  // per head, before RoPE
  std::optional<Norm> k_norm;
  const Weight* frequencies = nullptr;  // [R/2]; RoPE rotates pair i by position * frequencies[i], in F32
  RopePairs pairs = RopePairs::halves;
  RopeSections sections;
  int64_t page_offset = 0;  // set by the graph: this layer's offset in a KV page, in elements
  Value out;                // [heads, head_size]

  // For block-sparse attention: the output of SelectBlocks. graph/selection.h lists the attended positions.
  Value blocks;
  int block_tokens = 0;
};

// An encoder's attention: each row attends to all rows of its span, and nothing is cached. Scores are scaled by
// 1 / sqrt(head_size). Only in prefill batches.
struct BidirectionalAttention {
  static constexpr int max_head_size = 128;

  Value q;  // [heads, head_size], as are k, v and out
  Value k;
  Value v;
  int heads = 0;
  int head_size = 0;  // a multiple of 8
  // RoPE of q and k with RopePairs::halves, or none: the row's cosine for each pair, and then its sine. The angles are
  // data, so positions may have any number of axes.
  Value rotations;
  Value out;
};

// The indexer of block-sparse attention. A block's key is the mean of its rows' k, normalised, with RoPE at its first
// position. Its score is the sum over heads of max(0, q . key), with q normalised and rotated as in Attention. The top
// `budget` of the complete blocks up to and including the row are selected; ties go to the earliest.
struct SelectBlocks {
  static constexpr int max_heads = 8;

  Value q;  // [heads, head_size]
  Value k;  // [head_size]
  int heads = 0;
  int head_size = 0;     // a multiple of 16, up to 256
  int block_tokens = 0;  // divides page_tokens
  int budget = 0;        // in blocks
  int context = 0;       // every position is below this
  Norm q_norm;
  Norm k_norm;
  const Weight* frequencies = nullptr;  // with RopePairs::halves
  RopeSections sections;
  int64_t page_offset = 0;  // set by the graph
  Value out;                // [budget]: the block indices, ascending, padded with -1
};

// Which key head value head h uses: h / (value_heads / key_heads), or h % key_heads.
enum class HeadOrder : uint8_t { grouped, tiled };

// Gated DeltaNet (linear attention): causal conv1d with SiLU, L2 norms, gates, the delta rule, gated RMSNorm.
struct DeltaNet {
  static constexpr int taps = 4;

  Value qkv;  // [key_heads, key_size] twice, then [value_heads, value_size]
  Value z;    // [value_heads, value_size]
  Value a;    // [value_heads]; the state decays by exp(decay * softplus(a + dt_bias))
  Value b;    // [value_heads]; beta, the write strength, is sigmoid(b)
  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;    // a multiple of 16, up to 128
  int value_size = 0;  // likewise
  HeadOrder order = HeadOrder::grouped;
  const Weight* convolution = nullptr;  // [channels, taps]; the last tap meets the current token
  const Weight* decay = nullptr;        // [value_heads], negative
  const Weight* dt_bias = nullptr;      // [value_heads]
  Norm norm;                            // per value head; its result is multiplied by silu(z)
  bool sigmoid_gate = false;            // or by sigmoid(z)
  int64_t state_offset = 0;             // set by the graph: this layer's offset in a recurrent state, in elements
  Value out;                            // [value_heads, value_size]

  int channels() const { return 2 * key_heads * key_size + value_heads * value_size; }
  int key_head(int head) const {
    return order == HeadOrder::tiled ? head % key_heads : head / (value_heads / key_heads);
  }
  int64_t matrix_elements() const { return int64_t{value_heads} * key_size * value_size; }
  int64_t state_elements() const { return matrix_elements() + int64_t{taps - 1} * channels(); }
};

// Taught neurons, in F32 throughout. With u = norm(x) or x, over the neurons n that the row's span sees:
//   out = residual + sum of silu(gate[n] . u) * (up[n] . u) * down[n]
// A row that sees none gets the residual's bits.
struct Pocket {
  // A backend may leave out a neuron whose silu() is smaller than this, as nearly all are for nearly every token.
  static constexpr float min_opening = 1e-11F;

  Value x;
  std::optional<Norm> norm;
  Value residual;
  int capacity = 0;  // no span sees more neurons than this
  int slot = 0;      // which of a span's ranges holds them
  Value out;
};

// Mixture of experts (MoE) with top-k routing, where k is `used` and ties go to the first expert:
//   out = residual + sum of weight * down(silu(gate x) * up x)
// The routing weights are the softmax of the router's logits: over the top k if `normalized`, and otherwise over all.
struct Experts {
  static constexpr int max_experts = 1024;
  static constexpr int max_used = 32;

  Value x;
  Value logits;    // [experts]
  Value residual;  // or none
  // The experts' matrices are stacked by rows. If gate and up are one matrix, each expert has its gate first.
  const Weight* gate = nullptr;
  const Weight* up = nullptr;
  const Weight* down = nullptr;
  int used = 0;
  bool normalized = true;
  Value choices;  // [used]: the selected experts' indices, by descending logit
  Value out;

  std::optional<Norm> norm;  // set by fuse() alone; applied to x first

  int hidden() const { return down->columns; }
  int gate_row(int expert) const { return expert * hidden() * (gate == up ? 2 : 1); }
  int up_row(int expert) const { return gate_row(expert) + (gate == up ? hidden() : 0); }
  int down_row(int expert) const { return expert * gate->columns; }
};

// With hyper-connections a row holds several residual streams, concatenated, each a multiple of 32 wide.
inline constexpr int max_streams = 8;

// Grouped RMSNorm: normalises each stream separately, with its own part of the scale.
struct StreamNorm {
  Value x;
  Norm norm;
  int streams = 0;
  Value out;
};

struct Silu {
  Value x;
  Value out;
};

// out = sum over streams of sigmoid(gates) * x
struct ReadStreams {
  Value x;
  Value gates;  // as wide as x
  Value out;    // as wide as a stream

  // Set by fuse() alone: the steps that compute the gates. Their outputs are scratch memory and may stay unwritten.
  std::optional<Silu> silu;
  const Weight* gate_weight = nullptr;
};

// Stream s of out = stream s of x + gain * sigmoid(gates[s]) * y
struct WriteStreams {
  Value x;      // if unset, zeros
  Value gates;  // [streams]; without them, y is added as it is
  float gain = 1;
  Value y;  // as wide as a stream
  int streams = 0;
  Value out;

  std::optional<StreamNorm> norm;  // set by fuse() alone: also computes this norm of out
};

// With m = (stream s of a) . (stream s of b) / sqrt(a stream's width), out[s] = sign(m) * sqrt(max(|m|, 1e-6)).
struct MatchStreams {
  Value a;
  Value b;
  Value out;
};

// Hashed n-gram embedding from a table in host memory: see backend/ngrams.h. The output is live from the start of a
// run, so that the host can fill it beforehand.
struct NgramTable;
struct EmbedNgrams {
  const NgramTable* table;
  Value out;
};

// Causal depthwise dilated conv1d. Per channel, out = silu(sum over taps i of weights[i] * x at (taps - 1 - i) *
// dilation rows back), where x is 0 before the sequence starts. The recurrent state holds the last reach() rows of x,
// the oldest first.
struct DilatedConvolution {
  Value x;
  const Weight* weights = nullptr;  // [channels, taps]
  int taps = 0;
  int dilation = 0;
  int64_t state_offset = 0;  // set by the graph
  Value out;

  int reach() const { return (taps - 1) * dilation; }
};

// Samples a token for each output row, with the batch's `sampling`. Does nothing if that is empty.
struct Sample {
  Value logits;
  int vocabulary = 0;  // columns from here on are padding: never sampled, and no part of any softmax
};

// The cross-entropy of each output row against the batch's `targets`.
struct CrossEntropy {
  Value logits;
  int vocabulary = 0;  // as in Sample; the padding's gradient is 0
  Value loss;          // [1]
  Value gradient;      // of the loss with respect to the logits
};

// The backward ops. d_x is the gradient of the loss with respect to x. Weights are frozen and get no gradient, and
// neither does a span's initial state.

// d_x = sum over segments of transpose(weight) * d_out. Gradients are never quantised to int8.
struct LinearBackward {
  struct Segment {
    const Weight* weight;
    Value d_out;
  };

  std::vector<Segment> segments;
  Value d_x;
};

struct RmsNormBackward {
  Value x;
  Norm norm;
  Value d_out;
  Value d_x;
};

struct GluBackward {
  Value gate;
  Value up;
  Value d_out;
  Value d_gate;
  Value d_up;
};

// Rows that are not outputs get zeros.
struct SelectBackward {
  Value d_out;
  Value d_x;
};

// May read the forward op's inputs, its output, and the KV pages that it wrote in the same run.
struct AttentionBackward {
  Attention forward;
  Value d_out;
  Value d_q;
  Value d_k;
  Value d_v;
};

// May read the forward op's inputs and each span's `state_in`, which the run must therefore not overwrite.
struct DeltaNetBackward {
  DeltaNet forward;
  Value d_out;
  Value d_qkv;
  Value d_z;
  Value d_a;
  Value d_b;
};

// Reuses the forward op's routing, and recomputes the experts' activations.
struct ExpertsBackward {
  Experts forward;
  Value d_out;
  Value d_x;
  Value d_logits;
};

struct StreamNormBackward {
  StreamNorm forward;
  Value d_out;
  Value d_x;
};

struct SiluBackward {
  Value x;
  Value d_out;
  Value d_x;
};

struct ReadStreamsBackward {
  Value x;
  Value gates;
  Value d_out;
  Value d_x;
  Value d_gates;
};

// Only for a WriteStreams that has gates.
struct WriteStreamsBackward {
  Value gates;
  float gain;
  Value y;
  Value d_out;
  Value d_gates;
  Value d_y;
};

using Op =
    std::variant<Embed, RmsNorm, Linear, Glu, Add, Select, Attention, DeltaNet, Pocket, Sample, CrossEntropy,
                 LinearBackward, RmsNormBackward, GluBackward, SelectBackward, AttentionBackward, DeltaNetBackward,
                 SelectBlocks, Experts, StreamNorm, Silu, ReadStreams, WriteStreams, MatchStreams, EmbedNgrams,
                 DilatedConvolution, ExpertsBackward, StreamNormBackward, SiluBackward, ReadStreamsBackward,
                 WriteStreamsBackward, LayerNorm, Gelu, BidirectionalAttention>;

// The part of a model that an op serves, for messages.
std::string_view feature_of(const Op& op);

// For a backend that lacks the op, when it compiles a graph.
[[noreturn]] void refuse(std::string_view backend, const Op& op);

struct Operands {
  std::vector<Value> reads;
  std::vector<Value> writes;
};

Operands operands(const Op& op);

}  // namespace silt
