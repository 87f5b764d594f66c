// A list of ops, and the builder that checks their shapes. The same list is the tape for the backward pass.
#pragma once

#include <vector>

#include "graph/ops.h"

namespace silt {

// The page size of the paged KV cache, in positions.
inline constexpr int page_tokens = 64;

// SelectBlocks stores a page's raw keys, followed by this many pooled block keys.
constexpr int block_keys_in_page(int block_tokens) { return block_tokens > 4 ? 16 : page_tokens / block_tokens; }

// Whether a value has a row for each of the batch's tokens, or only for those named as outputs.
enum class Rows : uint8_t { tokens, outputs };

struct Shape {
  Rows rows = Rows::tokens;
  int width = 0;

  bool operator==(const Shape&) const = default;
};

// A sequence's state over all layers, in elements. Within a layer's part, the layout is each backend's own.
struct StateShape {
  int64_t page = 0;       // one KV page; an attention layer takes 2 * page_tokens * kv_heads * head_size
  int64_t recurrent = 0;  // a DeltaNet layer takes state_elements()
};

struct Graph {
  std::vector<Op> ops;
  std::vector<Shape> shapes;   // by Value::id
  std::vector<Value> inputs;   // written by the caller before each run
  std::vector<Value> results;  // readable after it
  StateShape state;            // grows as layers are appended

  const Shape& shape(Value value) const { return shapes[static_cast<size_t>(value.id)]; }
  int width(Value value) const { return shape(value).width; }

  Value make_value(Shape shape);
  Value input(int width, Rows rows = Rows::tokens);
  Value result(Value value);

  // Each appends an op and returns its output. A shape mismatch fails with the weight's or the op's name.
  Value embed(const Weight* table);
  Value rms_norm(Value x, Norm norm);
  Value layer_norm(Value x, Norm norm, const Weight* bias);
  Value linear(Value x, const Weight* weight);
  std::vector<Value> linear(Value x, std::vector<Linear::Segment> segments);
  Value glu(Value gate, Value up);
  Value gelu(Value x, Gelu::Form form);
  Value add(Value a, Value b);
  Value select(Value x, int joined_rows = 1);
  Value attention(Attention op);
  Value bidirectional_attention(BidirectionalAttention op);
  Value delta_net(DeltaNet op);
  Value pocket(Pocket op);
  Value select_blocks(SelectBlocks op);
  Value experts(Experts op);
  Value stream_norm(Value x, Norm norm, int streams);
  Value silu(Value x);
  Value read_streams(Value x, Value gates, int streams);
  Value write_streams(WriteStreams op);
  Value match_streams(Value a, Value b, int streams);
  Value embed_ngrams(const NgramTable* table, int width);
  Value dilated_convolution(DilatedConvolution op);
  void sample(Value logits, int vocabulary);
  CrossEntropy cross_entropy(Value logits, int vocabulary);
};

}  // namespace silt
