#include "backend/testing/rig.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "tensor/half.h"
#include "tensor/quant/blocks.h"

namespace silt::testing {
namespace {

// Nearly normal, and quicker than the library's.
float bell(std::mt19937& random) {
  const auto bits = static_cast<uint32_t>(random());
  return (static_cast<float>((bits & 1023U) + (bits >> 10U & 1023U) + (bits >> 20U & 1023U)) - 1534.5F) / 512;
}

// Where a block holds its F16 scale, and the multiple of it that centres the values if a minimum follows.
std::pair<int, float> scale_field(Type type) {
  switch (type) {
    case Type::q2_k:
      return {80, 1.5F};
    case Type::q3_k:
      return {108, 0};
    case Type::q6_k:
      return {208, 0};
    case Type::q4_1:
      return {0, -7.5F};
    case Type::q5_1:
      return {0, -15.5F};
    case Type::affine8:
      return {0, -127.5F};
    case Type::q4_k:
      return {0, 7.5F};
    case Type::q5_k:
      return {0, 15.5F};
    default:
      return {0, 0};
  }
}

// Writes the scale, or the nearest to it that the type has.
void set_scale(Type type, std::byte* block, float scale) {
  if (type == Type::mxfp4) {
    block[0] = static_cast<std::byte>(127 + std::lround(std::log2(std::abs(scale))));
  } else if (type == Type::nvfp4 || type == Type::nvfp4_scaled) {
    const int code = to_f16(std::abs(scale) / 256) >> 7;
    for (int group = 0; group < 4; ++group) block[group] = static_cast<std::byte>(std::max(code - 2 + group, 0));
  } else if (type == Type::iq1_m) {
    for (int i = 0; i < 4; ++i) {
      block[49 + 2 * i] = (block[49 + 2 * i] & std::byte{15}) | static_cast<std::byte>(to_f16(scale) >> 4 * i << 4);
    }
  } else {
    const auto [offset, minimum] = scale_field(type);
    const std::array<uint16_t, 2> halves{to_f16(scale), to_f16(scale * minimum)};
    std::memcpy(block + offset, halves.data(), minimum == 0 ? 2 : 4);
  }
}

void fill_row(std::mt19937& random, Type type, std::span<std::byte> bytes, float rms) {
  Floats values(static_cast<size_t>(info(type).block_elements));
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  const float second_scale = type == Type::nvfp4_scaled ? rms * (1 + bell(random) / 4) / 100 : 0;
  for (std::byte* block = bytes.data(); block < bytes.data() + bytes.size(); block += info(type).block_bytes) {
    if (second_scale != 0) std::memcpy(block + info(Type::nvfp4).block_bytes, &second_scale, sizeof second_scale);
    set_scale(type, block, 1);
    dequantize(type, block, values);
    const float square = std::inner_product(values.begin(), values.end(), values.begin(), 0.0F);
    const float sign = scale_field(type).second == 0 && random() % 2 == 0 ? -1 : 1;
    set_scale(type, block, sign * rms * (1 + bell(random) / 4) / std::sqrt(square / static_cast<float>(values.size())));
  }
}

}  // namespace

HostTensor random_tensor(std::mt19937& random, Type type, int rows, int columns, float rms) {
  std::vector<std::byte> bytes(byte_count(type, int64_t{rows} * columns));
  const auto size = static_cast<size_t>(info(type).block_bytes);
  const size_t row_bytes = byte_count(type, columns);
  for (int row = 0; is_packed(type) && row < rows; ++row)
    fill_row(random, type, {&bytes[row * row_bytes], row_bytes}, rms);
  for (size_t at = 0; !is_packed(type) && at < bytes.size(); at += size) {
    const float value = bell(random) * rms;
    const uint16_t half = type == Type::f16 ? to_f16(value) : to_bf16(value);
    std::memcpy(&bytes[at], type == Type::f32 ? static_cast<const void*>(&value) : &half, size);
  }
  return make_tensor(text("random {}", info(type).name), type, {rows, columns}, std::move(bytes));
}

int Rig::below(int count) { return static_cast<int>(random_() % static_cast<uint32_t>(count)); }

Floats Rig::normal(int count, float deviation) {
  Floats values(static_cast<size_t>(count));
  for (float& value : values) value = bell(random_) * deviation;
  return values;
}

std::vector<int32_t> Rig::tokens(int count, int vocabulary) {
  std::vector<int32_t> drawn(static_cast<size_t>(count));
  for (int32_t& token : drawn) token = below(vocabulary);
  return drawn;
}

const Weight* Rig::keep(const HostTensor& tensor, Use use) {
  if (offload && use != Use::parameters) {
    return weights_.emplace_back(backend.load_on_host(tensor, use, use == Use::gather ? Offload::table : *offload))
        .get();
  }
  const bool replaced = replace_matrix && use != Use::parameters && use != Use::gather;
  return weights_.emplace_back(backend.load(replaced ? replace_matrix(tensor) : tensor, use)).get();
}

const Weight* Rig::matrix(Type type, int rows, int columns, Use use) {
  const float rms = use == Use::gather ? 1 : 1 / std::sqrt(static_cast<float>(columns));
  return keep(random_tensor(random_, type, rows, columns, rms), use);
}

const Weight* Rig::parameters(std::vector<int64_t> shape, float low, float high) {
  Floats values(static_cast<size_t>(HostTensor{.shape = shape}.elements()));
  for (float& value : values) value = low + (high - low) * static_cast<float>(below(4096)) / 4096;
  return keep(make_tensor("parameters", std::move(shape), values), Use::parameters);
}

Norm Rig::norm(int width) { return {parameters({width}, 0.5F, 1.5F), 1e-6F}; }

const Neurons* Rig::neurons(int count, int width, float sharpness) {
  const float rms = 1 / std::sqrt(static_cast<float>(width));
  const HostTensor gate = random_tensor(random_, Type::f32, count, width, sharpness * rms);
  const HostTensor up = random_tensor(random_, Type::f32, count, width, rms);
  const HostTensor down = random_tensor(random_, Type::f32, count, width, 0.2F);
  return neurons_.emplace_back(backend.load_neurons(gate, up, down)).get();
}

Attention Rig::attention(const AttentionShape& shape) {
  Floats frequencies;
  for (int i = 0; i < shape.rotated; i += 2) {
    frequencies.push_back(std::pow(1e7F, -static_cast<float>(i) / static_cast<float>(shape.rotated)));
  }
  Attention op{.heads = shape.heads,
               .kv_heads = shape.kv_heads,
               .head_size = shape.head_size,
               .gated = shape.gated,
               .frequencies = keep(make_tensor("frequencies", {shape.rotated / 2}, frequencies), Use::parameters),
               .pairs = shape.pairs};
  if (shape.head_norms) {
    op.q_norm = norm(shape.head_size);
    op.k_norm = norm(shape.head_size);
  }
  return op;
}

DeltaNet Rig::delta_net(const DeltaNetShape& shape) {
  DeltaNet op{.key_heads = shape.key_heads,
              .value_heads = shape.value_heads,
              .key_size = shape.key_size,
              .value_size = shape.value_size,
              .order = shape.order};
  op.convolution = parameters({op.channels(), DeltaNet::taps}, -0.7F, 0.7F);
  Floats decay;  // from a memory of hundreds of tokens to none
  for (int head = 0; head < op.value_heads; ++head)
    decay.push_back(-0.02F * std::pow(3.5F, static_cast<float>(head % 7)));
  op.decay = keep(make_tensor("decay", {op.value_heads}, decay), Use::parameters);
  op.dt_bias = parameters({op.value_heads}, -2, 0);
  op.norm = norm(op.value_size);
  return op;
}

Attention Rig::attention_on_inputs(const AttentionShape& shape) {
  Attention op = attention(shape);
  op.q = graph.input(op.heads * op.head_size * (op.gated ? 2 : 1));
  op.k = graph.input(op.kv_heads * op.head_size);
  op.v = graph.input(op.kv_heads * op.head_size);
  return op;
}

DeltaNet Rig::delta_net_on_inputs(const DeltaNetShape& shape) {
  DeltaNet op = delta_net(shape);
  op.qkv = graph.input(op.channels());
  op.z = graph.input(op.value_heads * op.value_size);
  op.a = graph.input(op.value_heads);
  op.b = graph.input(op.value_heads);
  return op;
}

Value Rig::hybrid_layers(Value x, Type type) {
  const int width = graph.width(x);
  const auto project = [&](std::initializer_list<int> sizes) {
    std::vector<Linear::Segment> segments;
    for (const int size : sizes) segments.push_back({matrix(type, size, width)});
    return graph.linear(graph.rms_norm(x, norm(width)), segments);
  };
  const auto add_back = [&](Value y) { x = graph.add(x, graph.linear(y, matrix(type, width, graph.width(y)))); };
  const auto mlp = [&] {
    const auto hidden = project({256, 256});
    add_back(graph.glu(hidden[0], hidden[1]));
  };

  DeltaNet delta = delta_net({1, 2, 128, 128, HeadOrder::tiled});
  const auto mixed = project({delta.channels(), 256, 2, 2});
  std::tie(delta.qkv, delta.z, delta.a, delta.b) = std::tie(mixed[0], mixed[1], mixed[2], mixed[3]);
  add_back(graph.delta_net(delta));
  mlp();

  Attention attend = attention({2, 1, 256, 64, true, true});
  const auto qkv = project({1024, 256, 256});
  std::tie(attend.q, attend.k, attend.v) = std::tie(qkv[0], qkv[1], qkv[2]);
  add_back(graph.attention(attend));
  mlp();
  return x;
}

State* Rig::allocate(StateKind kind) {
  auto state = has_states_on_host ? backend.allocate_on_host(kind, graph.state) : backend.allocate(kind, graph.state);
  return states_.emplace_back(std::move(state)).get();
}

Span Rig::peek(Sequence& sequence, int rows) {
  while (graph.state.page > 0 && std::ssize(sequence.pages) * page_tokens < sequence.length + rows) {
    sequence.pages.push_back(allocate(StateKind::page));
  }
  return {.rows = rows, .position = sequence.length, .pages = sequence.pages, .state_in = sequence.recurrent};
}

Span Rig::extend(Sequence& sequence, int rows) {
  Span span = peek(sequence, rows);
  if (graph.state.recurrent > 0 && sequence.recurrent == nullptr) sequence.recurrent = allocate(StateKind::recurrent);
  span.state_out = sequence.recurrent;
  sequence.length += rows;
  return span;
}

Floats Rig::draw_input(int rows, int width) {
  Floats values = normal(rows * width, input_scale);
  for (size_t block = 0; inputs == Inputs::exact && block < values.size(); block += 32) {
    const float step = input_scale * std::ldexp(1.0F, below(3) - 7);
    for (size_t i = block; i < block + 32; ++i) values[i] = static_cast<float>(below(255) - 127) * step;
    values[block + below(32)] = (below(2) == 0 ? 127 : -127) * step;
  }
  return values;
}

void Rig::run(const Batch& batch) {
  const Capacity used{batch.rows(), static_cast<int>(batch.outputs.size())};
  for (const Value input : graph.inputs) {
    program_->write(input, draw_input(used.of(graph.shape(input).rows), graph.width(input)));
  }
  program_->submit(batch);
  for (const Value result : graph.results) {
    const std::span<const float> values = program_->read(result);
    records.emplace_back(values.begin(), values.end());
  }
}

HostTensor as_held_by(Backend& backend, const HostTensor& matrix) {
  const auto rows = static_cast<int>(matrix.rows());
  Rig rig(backend);
  rig.graph.result(rig.graph.embed(rig.keep(matrix, Use::gather_and_matmul)));
  rig.compile({rows, 1});
  std::vector<int32_t> tokens(static_cast<size_t>(rows));
  std::iota(tokens.begin(), tokens.end(), 0);
  rig.run({Role::prefill, {{.rows = rows}}, tokens});
  return make_tensor(matrix.name, matrix.shape, rig.records[0]);
}

Batch with_all_outputs(Batch batch) {
  batch.outputs.resize(static_cast<size_t>(batch.rows()));
  std::iota(batch.outputs.begin(), batch.outputs.end(), 0);
  return batch;
}

double relative_error(std::span<const float> found, std::span<const float> expected) {
  if (found.size() != expected.size()) return INFINITY;
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    const double wanted = expected[i];
    difference += (found[i] - wanted) * (found[i] - wanted);
    size += wanted * wanted;
  }
  if (std::isnan(difference)) return INFINITY;
  return difference == 0 ? 0 : std::sqrt(difference / size);
}

}  // namespace silt::testing
