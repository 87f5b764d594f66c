// GEMM microkernels for F32, F16 and BF16 panels, and the transposes that make panels.
#include "backend/cpu/kernels.h"
#include "backend/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/float_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace silt::cpu::HWY_NAMESPACE {
namespace {

constexpr int tile_rows = lanes == 16 ? 8 : 6;  // by two vectors
constexpr int prefetch_steps = 1024 / vector_bytes;

// The first or the second vector of one step of a panel.
template <Type type>
HWY_INLINE Floats load_step(const std::byte* step, int second) {
  if constexpr (type == Type::f32) return hn::BitCast(f32, load_words(step + second * vector_bytes));
  if constexpr (type == Type::f16) return load_halves(step + second * vector_bytes / 2);
  const Words both = load_words(step);
  return hn::BitCast(f32, second != 0 ? hn::And(both, hn::Set(u32, 0xffff0000)) : hn::ShiftLeft<16>(both));
}

// Software prefetch of the next weights, a little with each step.
struct Prefetcher {
  const std::byte* next;
  int64_t stride;
};

template <Type type, int rows, int vectors>
HWY_NOINLINE void multiply_tile(const Gemm& gemm, int row, int column, Prefetcher& prefetcher) {
  constexpr int element = info(type).block_bytes;
  const int64_t b_stride = gemm.b_stride * element;
  const int64_t panel_stride = gemm.panel_stride * element;
  const auto* b = static_cast<const std::byte*>(gemm.b) + column / (2 * lanes) * panel_stride;
  float* c = gemm.c + row * gemm.c_stride + column;
  const int64_t a_stride = gemm.a_stride;
  const float* a[2] = {gemm.a + row * a_stride, gemm.a + (row + (rows > 4 ? 4 : 0)) * a_stride};
  Floats sums[rows][vectors];
  SILT_UNROLL
  for (int r = 0; r < rows; ++r) {
    SILT_UNROLL
    for (int v = 0; v < vectors; ++v) sums[r][v] = gemm.add ? load(c + r * gemm.c_stride + v * lanes) : splat(0);
  }
  auto [next, next_stride] = prefetcher;
  for (int steps = gemm.depth; steps > 0; --steps, ++a[0], ++a[1], b += b_stride, next += next_stride) {
    asm("" : "+r"(a[0]), "+r"(a[1]));  // or the compiler keeps an address for each row, and runs out of registers
    if constexpr (rows > 2) __builtin_prefetch(next, 0, 2);
    Floats weights[vectors];
    SILT_UNROLL
    for (int v = 0; v < vectors; ++v) {
      if (v % 2 == 0) hwy::Prefetch(b + v / 2 * panel_stride + prefetch_steps * b_stride);
      weights[v] = load_step<type>(b + v / 2 * panel_stride, v % 2);
    }
    SILT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const Floats x = splat(a[r / 4][r % 4 * a_stride]);
      SILT_UNROLL
      for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(x, weights[v], sums[r][v]);
    }
  }
  prefetcher.next = next;
  SILT_UNROLL
  for (int r = 0; r < rows; ++r) {
    SILT_UNROLL
    for (int v = 0; v < vectors; ++v) store(sums[r][v], c + r * gemm.c_stride + v * lanes);
  }
}

template <Type type, int rows = tile_rows>
void multiply_rows(const Gemm& gemm, int row, int count, Prefetcher& prefetcher) {
  if constexpr (rows > 1) {
    if (count < rows) return multiply_rows<type, rows - 1>(gemm, row, count, prefetcher);
  }
  int column = 0;
  if constexpr (rows <= 2) {  // two panels at once, to hide the latency of an addition
    for (; column + 4 * lanes <= gemm.width; column += 4 * lanes)
      multiply_tile<type, rows, 4>(gemm, row, column, prefetcher);
  }
  for (; column + 2 * lanes <= gemm.width; column += 2 * lanes)
    multiply_tile<type, rows, 2>(gemm, row, column, prefetcher);
  if constexpr (type == Type::f16 && lanes == 16) {
    if (column < gemm.width) multiply_tile<type, rows, 1>(gemm, row, column, prefetcher);
  }
}

void multiply(const Gemm& gemm) {
  int tiles = (gemm.rows + tile_rows - 1) / tile_rows;
  Prefetcher prefetcher{static_cast<const std::byte*>(gemm.b), 0};
  if (gemm.prefetch_next) {
    const int element = info(gemm.type).block_bytes;
    prefetcher = {prefetcher.next + int64_t{gemm.width} * gemm.depth * element,
                  (2 * lanes * element + tiles - 1) / tiles};
  }
  for (int row = 0; tiles > 0; --tiles) {
    const int count = (gemm.rows - row) / tiles;  // even shares, as a thin tile is slow
    if (gemm.type == Type::f32) multiply_rows<Type::f32>(gemm, row, count, prefetcher);
    if (gemm.type == Type::f16) multiply_rows<Type::f16>(gemm, row, count, prefetcher);
    if (gemm.type == Type::bf16) multiply_rows<Type::bf16>(gemm, row, count, prefetcher);
    row += count;
  }
}

// A vector of pieces of 16 bytes that lie `stride` apart.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_pieces(Tag tag, const uint8_t* from, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 16) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    const uint8_t* upper = from + hn::MaxLanes(half) / 16 * stride;
    return hn::Combine(tag, load_pieces(half, upper, stride), load_pieces(half, from, stride));
  }
}

// Four 32-bit columns of `lanes` rows.
HWY_INLINE void load_columns(const void* from, int64_t stride, Words (&columns)[4]) {
  const hn::ScalableTag<uint64_t> u64;
  Words rows[4];
  SILT_UNROLL
  for (int r = 0; r < 4; ++r) {
    rows[r] = hn::BitCast(u32, load_pieces(u8, static_cast<const uint8_t*>(from) + r * stride, 4 * stride));
  }
  const auto low01 = hn::BitCast(u64, hn::InterleaveLower(u32, rows[0], rows[1]));
  const auto low23 = hn::BitCast(u64, hn::InterleaveLower(u32, rows[2], rows[3]));
  const auto high01 = hn::BitCast(u64, hn::InterleaveUpper(u32, rows[0], rows[1]));
  const auto high23 = hn::BitCast(u64, hn::InterleaveUpper(u32, rows[2], rows[3]));
  columns[0] = hn::BitCast(u32, hn::InterleaveLower(u64, low01, low23));
  columns[1] = hn::BitCast(u32, hn::InterleaveUpper(u64, low01, low23));
  columns[2] = hn::BitCast(u32, hn::InterleaveLower(u64, high01, high23));
  columns[3] = hn::BitCast(u32, hn::InterleaveUpper(u64, high01, high23));
}

void transpose(const void* from, int64_t from_stride, int words, void* to, int64_t to_stride) {
  for (int next = 0; next < words; next += 4) {
    const int word = HWY_MIN(next, words - 4);
    Words columns[4];
    load_columns(static_cast<const std::byte*>(from) + 4 * word, from_stride, columns);
    SILT_UNROLL
    for (int i = 0; i < 4; ++i) store_words(columns[i], static_cast<std::byte*>(to) + (word + i) * to_stride);
  }
}

void make_panel(Type type, const std::byte* rows, int columns, std::byte* panel) {
  const auto stride = static_cast<int64_t>(byte_count(type, columns));
  if (type == Type::f32) {
    transpose(rows, stride, columns, panel, 2 * vector_bytes);
    transpose(rows + lanes * stride, stride, columns, panel + vector_bytes, 2 * vector_bytes);
    return;
  }
  for (int column = 0; column < columns; column += 8) {
    Words first[4];
    Words second[4];
    load_columns(rows + 2 * column, stride, first);
    load_columns(rows + 2 * column + lanes * stride, stride, second);
    SILT_UNROLL
    for (int i = 0; i < 4; ++i, panel += 2 * vector_bytes) {
      const auto a = hn::BitCast(u16, first[i]);
      const auto b = hn::BitCast(u16, second[i]);
      const auto even = type == Type::f16 ? hn::ConcatEven(u16, b, a) : hn::InterleaveEven(u16, a, b);
      const auto odd = type == Type::f16 ? hn::ConcatOdd(u16, b, a) : hn::InterleaveOdd(u16, a, b);
      store_words(hn::BitCast(u32, even), panel);
      store_words(hn::BitCast(u32, odd), panel + vector_bytes);
    }
  }
}

template <Type type>
void expand_steps(const std::byte* panel, int columns, float* out) {
  constexpr int step_bytes = 2 * lanes * info(type).block_bytes;
  for (int column = 0; column < columns; ++column, panel += step_bytes, out += 2 * lanes) {
    store(load_step<type>(panel, 0), out);
    store(load_step<type>(panel, 1), out + lanes);
  }
}

void expand(Type type, const std::byte* panel, int columns, float* out) {
  if (type == Type::f32) expand_steps<Type::f32>(panel, columns, out);
  if (type == Type::f16) expand_steps<Type::f16>(panel, columns, out);
  if (type == Type::bf16) expand_steps<Type::bf16>(panel, columns, out);
}

FloatKernels table() { return {lanes, multiply, transpose, make_panel, expand}; }

}  // namespace
}  // namespace silt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace silt::cpu {

FloatKernels float_kernels(int64_t target) { return SILT_CALL_FOR_TARGET(target, table); }

}  // namespace silt::cpu
#endif
