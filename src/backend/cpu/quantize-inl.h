// Dynamic int8 quantisation of activations in blocks of 32, with the sums that the quantised matmuls need.
#if defined(SILT_CPU_QUANTIZE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SILT_CPU_QUANTIZE_INL
#undef SILT_CPU_QUANTIZE_INL
#else
#define SILT_CPU_QUANTIZE_INL
#endif

#include "backend/cpu/kernels.h"
#include "backend/cpu/packed_formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace silt::cpu::HWY_NAMESPACE {

inline void fill_sums(InputBlock& block) {
  const hn::Full128<int8_t> bytes;
  const hn::Full128<int16_t> shorts;
  const hn::Full128<int32_t> ints;
  for (int half = 0; half < 2; ++half) {
    // Two sums of 16 bits, as add_step() keeps them: of the first two of each four codes, and of the others.
    auto pairs = hn::SumsOf2(hn::LoadU(bytes, block.codes + 16 * half));
    pairs = hn::Add(pairs, hn::BitCast(shorts, hn::Shuffle1032(hn::BitCast(ints, pairs))));
    pairs = hn::Add(pairs, hn::BitCast(shorts, hn::Shuffle2301(hn::BitCast(ints, pairs))));
    const int sum = hn::GetLane(hn::SumsOf2(pairs));
    block.half_sums[half] = static_cast<float>(sum);
    block.starts[half] = sums_in_16_bits ? hn::GetLane(hn::BitCast(ints, hn::ShiftLeft<5>(hn::Neg(pairs)))) : -32 * sum;
  }
  block.sum = block.half_sums[0] + block.half_sums[1];
  block.start = -128 * static_cast<int32_t>(block.sum);
}

inline void widen(const InputBlock& block, WideInputBlock& wide) {
  const hn::Full128<int16_t> shorts;
  for (int half = 0; half < 2; ++half) {
    const auto pairs = hn::BitCast(shorts, hn::LoadU(hn::Full128<int8_t>(), block.codes + 16 * half));
    const hn::Full128<int32_t> ints;
    const auto even = hn::BitCast(ints, hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs)));
    const auto odd = hn::BitCast(ints, hn::ShiftRight<8>(pairs));
    hn::StoreU(hn::BitCast(shorts, hn::InterleaveLower(ints, even, odd)), shorts, wide.codes + 16 * half);
    hn::StoreU(hn::BitCast(shorts, hn::InterleaveUpper(ints, even, odd)), shorts, wide.codes + 16 * half + 8);
  }
  wide.scale = block.scale / 256;
  wide.sum = block.sum * 256;
}

inline void quantize_row(const float* x, int columns, int tile, InputBlock* blocks, WideInputBlock* wide_blocks) {
  const hn::Rebind<int8_t, decltype(i16)> narrow;
  for (int index = 0; index < columns / 32; ++index, x += 32) {
    Ints abs_max = hn::Zero(i32);  // compared as integers, so that a NaN wins and reaches the result
    SILT_UNROLL
    for (int i = 0; i < 32; i += lanes) abs_max = hn::Max(abs_max, hn::BitCast(i32, hn::Abs(load(x + i))));
    const auto size = hwy::BitCastScalar<float>(hn::ReduceMax(i32, abs_max));
    const Floats inverse = splat(size > 1e-30F ? 127 / size : 0);
    InputBlock spare;
    InputBlock& block = blocks != nullptr ? blocks[index * tile] : spare;
    SILT_UNROLL
    for (int i = 0; i < 32; i += 2 * lanes) {
      const Ints first = hn::NearestInt(hn::Mul(load(x + i), inverse));
      const Ints second = hn::NearestInt(hn::Mul(load(x + i + lanes), inverse));
      hn::StoreU(hn::DemoteTo(narrow, hn::OrderedDemote2To(i16, first, second)), narrow, block.codes + i);
    }
    block.scale = size / 127;
    fill_sums(block);
    if (wide_blocks != nullptr) widen(block, wide_blocks[index * tile]);
  }
}

}  // namespace silt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
