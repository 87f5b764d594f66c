#include "graph/graph.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace silt {
namespace {

void expect(std::string_view what, int64_t found, int64_t wanted) {
  if (found != wanted) fail("{} has the size {}, where {} is needed", what, found, wanted);
}

void expect_elements(const Weight* weight, int64_t wanted) {
  expect(weight->name, int64_t{weight->rows} * weight->columns, wanted);
}

void expect_head_size(std::string_view what, int size, int limit, int multiple = 16) {
  if (size < multiple || size > limit || size % multiple != 0) {
    fail("{} of {} is not supported: it must be a multiple of {}, up to {}", what, size, multiple, limit);
  }
}

void expect_groups(std::string_view what, int heads, int groups) {
  if (groups < 1 || heads < groups || heads % groups != 0) {
    fail("{}: {} heads cannot be shared out among {} key heads", what, heads, groups);
  }
}

Shape same_shape(const Graph& graph, std::string_view op, Value a, Value b) {
  if (graph.shape(a) != graph.shape(b)) {
    fail("{}: operands of width {} and {} do not match in rows or width", op, graph.width(a), graph.width(b));
  }
  return graph.shape(a);
}

void expect_within(std::string_view what, int count, int limit) {
  if (count < 1 || count > limit) fail("{} is {}, but must be from 1 to {}", what, count, limit);
}

void expect_rope_fits(const Weight* frequencies, int head_size) {
  if (2 * frequencies->columns > head_size) {
    fail("RoPE turns {} elements of a head that has {}", 2 * frequencies->columns, head_size);
  }
}

int stream_width(int width, int streams) {
  expect_within("the number of streams", streams, max_streams);
  if (width % (32 * streams) != 0) fail("{} columns are not {} streams of a multiple of 32", width, streams);
  return width / streams;
}

}  // namespace

Value Graph::make_value(Shape shape) {
  shapes.push_back(shape);
  return {static_cast<int>(shapes.size()) - 1};
}

Value Graph::input(int width, Rows rows) { return inputs.emplace_back(make_value({rows, width})); }

Value Graph::result(Value value) { return results.emplace_back(value); }

Value Graph::embed(const Weight* table) {
  const Value out = make_value({Rows::tokens, table->columns});
  ops.emplace_back(Embed{table, out});
  return out;
}

Value Graph::rms_norm(Value x, Norm norm) {
  expect_elements(norm.scale, width(x));
  const Value out = make_value(shape(x));
  ops.emplace_back(RmsNorm{x, norm, out});
  return out;
}

Value Graph::layer_norm(Value x, Norm norm, const Weight* bias) {
  expect_elements(norm.scale, width(x));
  expect_elements(bias, width(x));
  const Value out = make_value(shape(x));
  ops.emplace_back(LayerNorm{x, norm, bias, out});
  return out;
}

Value Graph::linear(Value x, const Weight* weight) { return linear(x, {Linear::Segment{weight}}).front(); }

std::vector<Value> Graph::linear(Value x, std::vector<Linear::Segment> segments) {
  std::vector<Value> outputs;
  for (Linear::Segment& segment : segments) {
    expect("a row of " + segment.weight->name, segment.weight->columns, width(x));
    if (segment.bias != nullptr) expect_elements(segment.bias, segment.weight->rows);
    segment.out = outputs.emplace_back(make_value({shape(x).rows, segment.weight->rows}));
  }
  ops.emplace_back(Linear{x, std::move(segments)});
  return outputs;
}

Value Graph::glu(Value gate, Value up) {
  const Value out = make_value(same_shape(*this, "glu", gate, up));
  ops.emplace_back(Glu{gate, up, out});
  return out;
}

Value Graph::gelu(Value x, Gelu::Form form) {
  const Value out = make_value(shape(x));
  ops.emplace_back(Gelu{x, form, out});
  return out;
}

Value Graph::add(Value a, Value b) {
  const Value out = make_value(same_shape(*this, "add", a, b));
  ops.emplace_back(Add{a, b, out});
  return out;
}

Value Graph::select(Value x, int joined_rows) {
  const Value out = make_value({Rows::outputs, joined_rows * width(x)});
  ops.emplace_back(Select{x, out});
  return out;
}

Value Graph::attention(Attention op) {
  expect_head_size("an attention head size", op.head_size, 256);
  expect_groups("attention", op.heads, op.kv_heads);
  expect("attention's query", width(op.q), int64_t{op.heads} * op.head_size * (op.gated ? 2 : 1));
  expect("attention's key", same_shape(*this, "attention", op.k, op.v).width, int64_t{op.kv_heads} * op.head_size);
  if (op.q_norm) expect_elements(op.q_norm->scale, op.head_size);
  if (op.k_norm) expect_elements(op.k_norm->scale, op.head_size);
  expect_rope_fits(op.frequencies, op.head_size);
  op.page_offset = std::exchange(state.page, state.page + int64_t{2} * page_tokens * width(op.k));
  op.out = make_value({Rows::tokens, op.heads * op.head_size});
  ops.emplace_back(op);
  return op.out;
}

Value Graph::bidirectional_attention(BidirectionalAttention op) {
  expect_head_size("an attention head size", op.head_size, BidirectionalAttention::max_head_size, 8);
  for (const Value part : {op.q, op.k, op.v}) {
    expect("attention's query, key or value", width(part), int64_t{op.heads} * op.head_size);
  }
  if (op.rotations) expect("a row of RoPE's cosines and sines", width(op.rotations), op.head_size);
  op.out = make_value(shape(op.q));
  ops.emplace_back(op);
  return op.out;
}

Value Graph::delta_net(DeltaNet op) {
  expect_head_size("a DeltaNet key size", op.key_size, 128);
  expect_head_size("a DeltaNet value size", op.value_size, 128);
  expect_groups("DeltaNet", op.value_heads, op.key_heads);
  expect("DeltaNet's qkv", width(op.qkv), op.channels());
  expect("DeltaNet's z", width(op.z), int64_t{op.value_heads} * op.value_size);
  expect("DeltaNet's gates", same_shape(*this, "DeltaNet", op.a, op.b).width, op.value_heads);
  expect_elements(op.convolution, int64_t{op.channels()} * DeltaNet::taps);
  expect_elements(op.decay, op.value_heads);
  expect_elements(op.dt_bias, op.value_heads);
  expect_elements(op.norm.scale, op.value_size);
  op.state_offset = std::exchange(state.recurrent, state.recurrent + op.state_elements());
  op.out = make_value(shape(op.z));
  ops.emplace_back(op);
  return op.out;
}

Value Graph::pocket(Pocket op) {
  if (op.norm) expect_elements(op.norm->scale, width(op.x));
  op.out = make_value(same_shape(*this, "pocket", op.x, op.residual));
  ops.emplace_back(op);
  return op.out;
}

Value Graph::select_blocks(SelectBlocks op) {
  constexpr int max_budget = 1 << 16;
  expect_head_size("an indexer's head size", op.head_size, 256);
  expect_within("the number of an indexer's heads", op.heads, SelectBlocks::max_heads);
  expect_within("an indexer's budget of blocks", op.budget, max_budget);
  if (op.block_tokens < 1 || page_tokens % op.block_tokens != 0) {
    fail("an indexer's blocks of {} tokens are not supported: their size must divide {}", op.block_tokens, page_tokens);
  }
  expect("the indexer's query", width(op.q), int64_t{op.heads} * op.head_size);
  expect("the indexer's key", width(op.k), op.head_size);
  expect_elements(op.q_norm.scale, op.head_size);
  expect_elements(op.k_norm.scale, op.head_size);
  expect_rope_fits(op.frequencies, op.head_size);
  const int64_t keys = page_tokens + block_keys_in_page(op.block_tokens);
  op.page_offset = std::exchange(state.page, state.page + keys * op.head_size);
  op.out = make_value({Rows::tokens, op.budget});
  ops.emplace_back(op);
  return op.out;
}

Value Graph::experts(Experts op) {
  const int count = width(op.logits);
  expect_within("the number of experts", count, Experts::max_experts);
  expect_within("the number of experts for a token", op.used, std::min(count, Experts::max_used));
  for (const Weight* weight : {op.gate, op.up}) {
    expect("a row of " + weight->name, weight->columns, width(op.x));
    expect("a column of " + weight->name, weight->rows, int64_t{count} * op.hidden() * (op.gate == op.up ? 2 : 1));
  }
  expect("a column of " + op.down->name, op.down->rows, int64_t{count} * width(op.x));
  op.choices = make_value({shape(op.x).rows, op.used});
  op.out = make_value(op.residual ? same_shape(*this, "experts", op.x, op.residual) : shape(op.x));
  ops.emplace_back(op);
  return op.out;
}

Value Graph::stream_norm(Value x, Norm norm, int streams) {
  expect_elements(norm.scale, int64_t{stream_width(width(x), streams)} * streams);
  const Value out = make_value(shape(x));
  ops.emplace_back(StreamNorm{x, norm, streams, out});
  return out;
}

Value Graph::silu(Value x) {
  const Value out = make_value(shape(x));
  ops.emplace_back(Silu{x, out});
  return out;
}

Value Graph::read_streams(Value x, Value gates, int streams) {
  const Shape all = same_shape(*this, "a hyper-connection's read", x, gates);
  const Value out = make_value({all.rows, stream_width(all.width, streams)});
  ops.emplace_back(ReadStreams{x, gates, out});
  return out;
}

Value Graph::write_streams(WriteStreams op) {
  const int all = stream_width(width(op.y) * op.streams, op.streams) * op.streams;
  if (op.gates) expect("the gates of a write to the streams", width(op.gates), op.streams);
  if (op.x) expect("a row of streams", width(op.x), all);
  op.out = make_value({shape(op.y).rows, all});
  ops.emplace_back(op);
  return op.out;
}

Value Graph::match_streams(Value a, Value b, int streams) {
  const Shape all = same_shape(*this, "an n-gram embedding's gate", a, b);
  stream_width(all.width, streams);
  const Value out = make_value({all.rows, streams});
  ops.emplace_back(MatchStreams{a, b, out});
  return out;
}

Value Graph::embed_ngrams(const NgramTable* table, int width) {
  state.page += page_tokens;  // so that there are pages, which remember the tokens
  const Value out = make_value({Rows::tokens, width});
  ops.emplace_back(EmbedNgrams{table, out});
  return out;
}

Value Graph::dilated_convolution(DilatedConvolution op) {
  constexpr int limit = 16;
  expect_within("a convolution's number of taps", op.taps, limit);
  expect_within("a convolution's dilation", op.dilation, limit);
  expect_elements(op.weights, int64_t{width(op.x)} * op.taps);
  op.state_offset = std::exchange(state.recurrent, state.recurrent + int64_t{op.reach()} * width(op.x));
  op.out = make_value(shape(op.x));
  ops.emplace_back(op);
  return op.out;
}

void Graph::sample(Value logits, int vocabulary) { ops.emplace_back(Sample{logits, vocabulary}); }

CrossEntropy Graph::cross_entropy(Value logits, int vocabulary) {
  const CrossEntropy op{logits, vocabulary, make_value({Rows::outputs, 1}), make_value(shape(logits))};
  ops.emplace_back(op);
  return op;
}

}  // namespace silt
