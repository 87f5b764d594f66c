// Writes and reads the KV cache. A Q8_0 page is expanded to F16 for the matmuls.
#include "backend/cpu/attention.h"

namespace silt::cpu {
namespace {

constexpr int kv_block = 32;  // the elements that share a scale

// One head's keys or values in a Q8_0 page.
struct QuantizedPlane {
  int8_t* codes;
  uint16_t* scales;  // [block][page_tokens]

  QuantizedPlane(uint16_t* plane, int size)
      : codes(reinterpret_cast<int8_t*>(plane)), scales(plane + page_tokens * size / 2) {}

  // The codes go `step` apart, from `first` on.
  void write(const Kernels& kernels, int token, const float* x, int size, int first, int step) const {
    for (int block = 0; block < size / kv_block; ++block, x += kv_block) {
      float scale = 0;
      for (int i = 0; i < kv_block; ++i) scale = std::max(scale, std::abs(x[i]) / 127);
      uint16_t* stored = scales + block * page_tokens + token;
      kernels.to_halves(&scale, stored, 1);
      kernels.from_halves(stored, &scale, 1);
      const float inverse = scale == 0 ? 0 : 1 / scale;
      for (int i = 0; i < kv_block; ++i) {
        codes[first + (block * kv_block + i) * step] =
            static_cast<int8_t>(std::clamp(std::lrint(x[i] * inverse), -127L, 127L));
      }
    }
  }
};

}  // namespace

void Heads::append(const Span& span, int at, int kv_head, const float* new_key, const float* new_value) const {
  const int size = op.head_size;
  const int width = run.kernels.panel_width();
  if (run.kv_type == Type::f16) {
    std::array<uint16_t, max_head_size> halves;
    run.kernels.to_halves(new_key, halves.data(), size);
    uint16_t* cached = key(span, at, kv_head);
    for (int i = 0; i < size; ++i) cached[i * width] = halves[i];
    return run.kernels.to_halves(new_value, value(span, at, kv_head), size);
  }
  const int token = at % page_tokens;
  const int within = token % width;
  QuantizedPlane(plane(span, at, 2 * kv_head), size)
      .write(run.kernels, token, new_key, size, (token - within) * size + within, width);
  QuantizedPlane(plane(span, at, 2 * kv_head + 1), size).write(run.kernels, token, new_value, size, token * size, 1);
}

const uint16_t* Heads::page_keys(const Span& span, int at, int kv_head, uint16_t* buffer) const {
  uint16_t* stored = plane(span, at, 2 * kv_head);
  if (run.kv_type == Type::f16) return stored;
  const int width = run.kernels.panel_width();
  const QuantizedPlane keys(stored, op.head_size);
  std::array<float, page_tokens> scales;
  std::array<float, size_t{kv_block} * page_tokens> floats;
  for (int block = 0; block < op.head_size / kv_block; ++block) {
    run.kernels.from_halves(keys.scales + block * page_tokens, scales.data(), page_tokens);
    for (int token = 0; token < page_tokens; token += width) {
      const int first = token * op.head_size + block * kv_block * width;
      run.kernels.from_codes(keys.codes + first, floats.data(), kv_block * width);
      for (float* row = floats.data(); row < floats.data() + kv_block * width; row += width) {
        run.kernels.multiply(row, &scales[token], 1, row, width);
      }
      run.kernels.to_halves(floats.data(), buffer + first, kv_block * width);
    }
  }
  return buffer;
}

const uint16_t* Heads::page_values(const Span& span, int at, int kv_head, uint16_t* buffer) const {
  uint16_t* stored = plane(span, at, 2 * kv_head + 1);
  if (run.kv_type == Type::f16) return stored;
  const int size = op.head_size;
  const QuantizedPlane values(stored, size);
  std::array<float, max_head_size / kv_block * page_tokens> scales;
  std::array<float, max_head_size> floats;
  run.kernels.from_halves(values.scales, scales.data(), size / kv_block * page_tokens);
  for (int token = 0; token < page_tokens; ++token) {
    run.kernels.from_codes(values.codes + token * size, floats.data(), size);
    for (int block = 0; block < size / kv_block; ++block) {
      float* part = floats.data() + block * kv_block;
      run.kernels.scale(part, scales[block * page_tokens + token], part, kv_block);
    }
    run.kernels.to_halves(floats.data(), buffer + token * size, size);
  }
  return buffer;
}

}  // namespace silt::cpu
