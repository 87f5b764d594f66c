// Matmuls of quantised weights with int8 activations. The GEMV decodes panels as it streams them; the GEMM unpacks
// panels into the L1 cache and shares them among rows. Both accumulate with add_term(), so they are bit-identical.
#include <cstring>
#include <type_traits>
#include <utility>

#include "backend/cpu/amx.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/packed_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/packed_formats-inl.h"
#include "backend/cpu/packed_grids-inl.h"
#include "backend/cpu/quantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace silt::cpu::HWY_NAMESPACE {
namespace {

constexpr int unpacked_bytes = 20 << 10;  // fits the L1 cache beside the inputs
constexpr int prefetch_bytes = 2048;

template <Codes kind>
using Input = std::conditional_t<kind.wide(), WideInputBlock, InputBlock>;

// A step multiplies one word of each row: four codes, or two wide ones, which are left in the high bytes.
template <Codes kind>
constexpr int group_steps = kind.group / (kind.wide() ? 2 : 4);

template <class Block>
HWY_INLINE Words step_codes(const Block& block, int step) {
  if constexpr (!Block::codes_are.wide()) return block.codes(step);
  const auto pairs = hn::BitCast(i16, block.codes(step / 2));
  return hn::BitCast(u32, step % 2 == 0 ? hn::ShiftLeft<8>(pairs) : hn::And(pairs, hn::Set(i16, -256)));
}

// Stops the compiler from reordering a chain of integer additions, for which it would run out of registers.
HWY_INLINE void pin([[maybe_unused]] Ints& sum) {
#if HWY_ARCH_X86
  asm("" : "+v"(sum.raw));
#endif
}

template <Codes kind>
HWY_INLINE Ints add_step(Words weights, Ints x, Ints sum) {
  if constexpr (kind.wide()) {
    return hn::Add(sum, hn::WidenMulPairwiseAdd(i32, hn::BitCast(i16, weights), hn::BitCast(i16, x)));
  } else if constexpr (sums_in_16_bits) {
    const auto pairs = hn::SatWidenMulPairwiseAdd(i16, hn::BitCast(u8, weights), hn::BitCast(i8, x));
    return hn::BitCast(i32, hn::Add(hn::BitCast(i16, sum), pairs));
  } else if constexpr (has_vnni) {
    return hn::SumOfMulQuadAccumulate(i32, hn::BitCast(u8, weights), hn::BitCast(i8, x), sum);
  } else {
    return hn::SumOfMulQuadAccumulate(i32, hn::BitCast(i8, weights), hn::BitCast(i8, x), sum);
  }
}

// The exact dot products of some steps. Sums of 16 bits may wrap on the way, but not at the end.
template <Codes kind, int steps, int rows, int panels, class Source>
HWY_INLINE void dot_steps(const Source& source, int first, const Input<kind>* x, Ints (&dots)[rows][panels]) {
  constexpr int block_steps = 32 / kind.group * group_steps<kind>;
  SILT_UNROLL
  for (int r = 0; r < rows; ++r) {
    Ints start = hn::Zero(i32);
    if constexpr (kind.centred()) {
      start = hn::Set(i32, kind.group == 32 ? x[r].start : x[r].starts[first / steps % 2] * (kind.zero() / 32));
    }
    SILT_UNROLL
    for (int p = 0; p < panels; ++p) dots[r][p] = start;
  }
  SILT_UNROLL
  for (int i = 0; i < steps; ++i) {
    Words weights[panels];
    SILT_UNROLL
    for (int p = 0; p < panels; ++p) weights[p] = source.step(first + i, p);
    SILT_UNROLL
    for (int r = 0; r < rows; ++r) {
      int32_t word = 0;
      std::memcpy(&word, reinterpret_cast<const std::byte*>(x[r].codes) + 4 * ((first + i) % block_steps), 4);
      SILT_UNROLL
      for (int p = 0; p < panels; ++p) {
        dots[r][p] = add_step<kind>(weights[p], hn::Set(i32, word), dots[r][p]);
        pin(dots[r][p]);
      }
    }
  }
  if constexpr (sums_in_16_bits && !kind.wide()) {
    SILT_UNROLL
    for (int r = 0; r < rows; ++r) {
      SILT_UNROLL
      for (int p = 0; p < panels; ++p) {
        dots[r][p] = hn::WidenMulPairwiseAdd(i32, hn::BitCast(i16, dots[r][p]), hn::Set(i16, 1));
      }
    }
  }
}

template <Codes kind>
HWY_INLINE Floats add_term(Ints dots, const Affine& affine, int group, const Input<kind>& x, Floats sum) {
  Floats term = hn::Mul(hn::ConvertTo(f32, dots), affine.scale);
  if constexpr (kind.has_minimum && kind.group == 32) {
    term = hn::NegMulAdd(affine.minimum, splat(x.sum), term);
  } else if constexpr (kind.has_minimum) {
    term = hn::NegMulAdd(affine.minimum, splat(x.half_sums[group % 2]), term);
  }
  return hn::MulAdd(term, splat(x.scale), sum);
}

// `x` is the block of inputs for this group.
template <Codes kind, int rows, int panels, class Source>
HWY_INLINE void add_group(const Source& source, int group, const Input<kind>* x, Floats (&sums)[rows][panels]) {
  constexpr bool in_halves = sums_in_16_bits && kind.bits == 5;
  constexpr int steps = group_steps<kind> / (in_halves ? 2 : 1);
  Ints dots[rows][panels];
  Ints more[rows][panels];
  dot_steps<kind, steps>(source, group * group_steps<kind>, x, dots);
  if constexpr (in_halves) dot_steps<kind, steps>(source, group * group_steps<kind> + steps, x, more);
  SILT_UNROLL
  for (int p = 0; p < panels; ++p) {
    const Affine affine = source.affine(group, p);
    SILT_UNROLL
    for (int r = 0; r < rows; ++r) {
      if constexpr (in_halves) dots[r][p] = hn::Add(dots[r][p], more[r][p]);
      sums[r][p] = add_term<kind>(dots[r][p], affine, group, x[r], sums[r][p]);
    }
  }
}

template <class Block>
HWY_INLINE Block open_part(const std::byte* at, int part) {
  Block block{};
  block.at = at;
  block.part = part;
  return block;
}

template <class Block>
struct Streamed {
  Block block;

  HWY_INLINE Words step(int index, int /*panel*/) const { return step_codes(block, index); }
  HWY_INLINE Affine affine(int group, int /*panel*/) const { return block.affine(group); }
};

template <class Block>
HWY_NOINLINE void gemv_panel(const std::byte* panel, int columns, const Input<Block::codes_are>* x, float* out) {
  constexpr Codes kind = Block::codes_are;
  constexpr int groups = Block::part_elements / kind.group;
  constexpr int part_bytes = Block::bytes / Block::parts;
  constexpr int lines = (part_bytes + 63) / 64;
  Floats sum[1][1] = {{splat(0)}};
  for (int column = 0; column < columns; column += Block::elements, panel += Block::bytes) {
    for (int part = 0; part < Block::parts; ++part, x += Block::part_elements / 32 * input_tile) {
      const Streamed<Block> source{open_part<Block>(panel, part)};
      const std::byte* ahead = panel + Block::bytes + prefetch_bytes + part * part_bytes;
      SILT_UNROLL
      for (int group = 0; group < groups; ++group) {
        SILT_UNROLL
        for (int i = 0; i < (lines + groups - 1) / groups; ++i) {
          const int line = group * lines / groups + i;
          if (line < (group + 1) * lines / groups) hwy::Prefetch(ahead + 64 * line);
        }
        asm volatile("");  // keeps the prefetches apart: in one burst they would stall the arithmetic
        add_group<kind>(source, group, x + group * kind.group / 32 * input_tile, sum);
      }
    }
  }
  store(sum[0][0], out);
}

// 32 columns of two panels.
template <Codes kind>
struct alignas(vector_bytes) Unpacked {
  static constexpr int groups = 32 / kind.group;

  uint32_t steps[groups * group_steps<kind>][2][lanes];
  float numbers[groups][kind.has_minimum ? 2 : 1][2][lanes];

  HWY_INLINE Words step(int index, int panel) const { return hn::Load(u32, steps[index][panel]); }
  HWY_INLINE Affine affine(int group, int panel) const {
    return {load(numbers[group][0][panel]), load(numbers[group][kind.has_minimum][panel])};
  }
};

template <class Block>
HWY_NOINLINE void unpack(const std::byte* HWY_RESTRICT panels, int64_t stride, int columns,
                         Unpacked<Block::codes_are>* HWY_RESTRICT out) {
  constexpr Codes kind = Block::codes_are;
  constexpr int groups = Unpacked<kind>::groups;
  for (int column = 0; column < columns; column += Block::elements, panels += Block::bytes) {
    for (int index = 0; index < 2 * Block::parts; ++index) {
      const int p = index % 2;
      const auto block = open_part<Block>(panels + p * stride, index / 2);
      SILT_UNROLL
      for (int group = 0; group < Block::part_elements / kind.group; ++group) {
        Unpacked<kind>& part = out[(column + block.part * Block::part_elements) / 32 + group / groups];
        SILT_UNROLL
        for (int i = 0; i < group_steps<kind>; ++i) {
          const Words codes = step_codes(block, group * group_steps<kind> + i);
          hn::Store(codes, u32, part.steps[group % groups * group_steps<kind> + i][p]);
        }
        const Affine affine = block.affine(group);
        store(affine.scale, part.numbers[group % groups][0][p]);
        if constexpr (kind.has_minimum) store(affine.minimum, part.numbers[group % groups][1][p]);
      }
    }
  }
}

// Software prefetch of the next weights, a few cache lines with each block.
struct Prefetcher {
  const std::byte* next;
  const std::byte* end;
  int lines;

  HWY_INLINE void fetch() {
    for (int line = 0; next < end && line < lines; ++line, next += 64) __builtin_prefetch(next, 0, 2);
  }
};

template <Codes kind>
HWY_NOINLINE void multiply_tile(const Unpacked<kind>* weights, int blocks, const Input<kind>* x, int tile, bool add,
                                float* out, int64_t out_stride, Prefetcher& prefetcher) {
  Prefetcher ahead = prefetcher;
  Floats sums[input_tile][2];
  SILT_UNROLL
  for (int i = 0; i < 2 * input_tile; ++i) {
    sums[i / 2][i % 2] = add ? load(out + i / 2 * out_stride + i % 2 * lanes) : splat(0);
  }
  for (int block = 0; block < blocks; ++block, x += tile) {
    ahead.fetch();
    SILT_UNROLL
    for (int group = 0; group < Unpacked<kind>::groups; ++group) add_group<kind>(weights[block], group, x, sums);
  }
  prefetcher.next = ahead.next;
  SILT_UNROLL
  for (int i = 0; i < 2 * input_tile; ++i) store(sums[i / 2][i % 2], out + i / 2 * out_stride + i % 2 * lanes);
}

// AMX takes signed bytes, 32 at a time.
template <Codes kind>
constexpr bool suits_amx = has_vnni && kind.group == 32 && (kind.bits < 8 || kind.centred());

#if HWY_TARGET == HWY_AVX3_DL
// All rows of a GEMM, for some blocks from `first` on. Software-pipelined: AMX runs ahead of the vector code that
// scales its sums.
template <Codes kind>
HWY_NOINLINE void multiply_on_amx(Unpacked<kind>* weights, int first, int blocks, const QuantizedGemm& gemm, float* out,
                                  Prefetcher& prefetcher) {
  constexpr unsigned pipeline_depth = 4;
  for (int block = 0; kind.centred() && block < blocks; ++block) {
    SILT_UNROLL
    for (int i = 0; i < 16; ++i) {
      hn::Store(hn::Xor(weights[block].step(i / 2, i % 2), hn::Set(u32, 0x80808080)), u32,
                weights[block].steps[i / 2][i % 2]);
    }
  }
  const Amx amx;
  Amx::Dots ring[pipeline_depth];
  const int64_t tile_stride = int64_t{gemm.columns} / 32 * amx_tile;
  const int64_t out_stride = gemm.out_stride;
  const int passes = 2 * ((gemm.rows + amx_tile - 1) / amx_tile);  // one for each tile and panel
  const InputBlock* inputs = static_cast<const InputBlock*>(gemm.inputs) + first * amx_tile;
  unsigned started = 0;
  unsigned next_pass = 0;
  int next_block = 0;
  const auto rotate_tiles = [&]<int set>() HWY_ATTR {
    if (std::cmp_less(next_pass, passes)) {
      amx.start<set>(inputs + next_pass / 2 * tile_stride + next_block * amx_tile, sizeof(InputBlock),
                     weights[next_block].steps[0][next_pass % 2], sizeof weights->steps[0]);
    }
    amx.finish<1 - set>(ring[(started - 1) % pipeline_depth]);
  };
  const auto advance = [&]() HWY_ATTR {
    started % 2 == 0 ? rotate_tiles.template operator()<0>() : rotate_tiles.template operator()<1>();
    ++started;
    if (++next_block == blocks) next_block = 0, ++next_pass;
  };
  for (unsigned step = 0; step < pipeline_depth; ++step) advance();
  Prefetcher ahead = prefetcher;
  for (int pass = 0; pass < passes; ++pass) {
    const InputBlock* x = inputs + pass / 2 * tile_stride;
    float* to = out + pass / 2 * amx_tile * out_stride + pass % 2 * lanes;
    Floats sums[amx_tile];
    SILT_UNROLL
    for (int r = 0; r < amx_tile; ++r) sums[r] = first > 0 ? load(to + r * out_stride) : splat(0);
    for (int block = 0; block < blocks; ++block, x += amx_tile) {
      const Amx::Dots& dots = ring[started % pipeline_depth];
      advance();
      if (pass % 2 == 1) ahead.fetch();
      const Affine affine = weights[block].affine(0, pass % 2);
      SILT_UNROLL
      for (int r = 0; r < amx_tile; ++r) sums[r] = add_term<kind>(hn::Load(i32, dots.of[r]), affine, 0, x[r], sums[r]);
    }
    SILT_UNROLL
    for (int r = 0; r < amx_tile; ++r) store(sums[r], to + r * out_stride);
  }
  prefetcher.next = ahead.next;
}
#endif

template <class Block>
void multiply(const QuantizedGemm& gemm) {
  constexpr Codes kind = Block::codes_are;
  const int blocks = gemm.columns / 32;
  const int64_t stride = int64_t{gemm.columns} / Block::elements * Block::bytes;
  const auto* inputs = static_cast<const Input<kind>*>(gemm.inputs);
  if (gemm.rows <= max_gemv_rows) {
    for (int feature = 0; feature < gemm.features; feature += lanes) {
      for (int row = 0; row < gemm.rows; ++row) {
        gemv_panel<Block>(gemm.panels + feature / lanes * stride, gemm.columns, inputs + row,
                          gemm.out + row * gemm.out_stride + feature);
      }
    }
    return;
  }
  constexpr int run = HWY_MAX(unpacked_bytes / static_cast<int>(sizeof(Unpacked<kind>)) / 8 * 8, 8);
  Unpacked<kind> unpacked[run];
  const int tile = gemm.tile;
  const int step = suits_amx<kind> ? tile : input_tile;
  const auto lines = static_cast<int>(2 * stride / 64 / blocks / ((gemm.rows + step - 1) / step) + 1);
  for (int feature = 0; feature < gemm.features; feature += 2 * lanes) {
    const std::byte* after = gemm.panels + (feature / lanes + 2) * stride;
    Prefetcher prefetcher{after, after + 2 * stride, lines};
    for (int block = 0; block < blocks; block += run) {
      const int count = HWY_MIN(run, blocks - block);
      const std::byte* panels = gemm.panels + feature / lanes * stride + block * 32 / Block::elements * Block::bytes;
      unpack<Block>(panels, stride, 32 * count, unpacked);
#if HWY_TARGET == HWY_AVX3_DL
      if constexpr (suits_amx<kind>) {
        if (step == amx_tile) {
          multiply_on_amx<kind>(unpacked, block, count, gemm, gemm.out + feature, prefetcher);
          continue;
        }
      }
#endif
      for (int row = 0; row < gemm.rows; row += input_tile) {
        const int within = row & (tile - 1);
        multiply_tile<kind>(unpacked, count, inputs + int64_t{row - within} * blocks + block * tile + within, tile,
                            block > 0, gemm.out + row * gemm.out_stride + feature, gemm.out_stride, prefetcher);
      }
    }
  }
}

template <Codes kind>
HWY_NOINLINE void expand_unpacked(const Unpacked<kind>& part, float* out) {
  for (int quad = 0; quad < 8; ++quad) {
    for (int p = 0; p < 2; ++p) {
      const Affine affine = part.affine(4 * quad / kind.group, p);
      SILT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Words word = kind.wide() ? part.step(2 * quad + i % 2, p) : part.step(quad, p);
        const Ints top = hn::BitCast(i32, shifted(word, kind.wide() ? i / 2 * 16 + 8 : 8 * i, 24));
        Ints code =
            kind.is_signed() ? hn::ShiftRight<24>(top) : hn::BitCast(i32, hn::ShiftRight<24>(hn::BitCast(u32, top)));
        if constexpr (kind.centred()) code = hn::Sub(code, hn::Set(i32, kind.zero()));
        const Floats weight =
            hn::MulSub(hn::ConvertTo(f32, code), affine.scale, kind.has_minimum ? affine.minimum : splat(0));
        store(weight, out + ((4 * quad + i) * 2 + p) * lanes);
      }
    }
  }
}

template <class Block>
void expand(const std::byte* panels, int64_t stride, int columns, float* out) {
  Unpacked<Block::codes_are> parts[Block::elements / 32];
  for (int column = 0; column < columns; column += Block::elements, panels += Block::bytes) {
    unpack<Block>(panels, stride, Block::elements, parts);
    for (const auto& part : parts) {
      expand_unpacked(part, out);
      out += 32 * 2 * lanes;
    }
  }
}

template <class Block>
constexpr PackedFormat format_of{Block::codes_are.wide(), multiply<Block>, expand<Block>};

PackedFormat format(Type type) {
  switch (type) {
    case Type::q4_0:
      return format_of<Q40>;
    case Type::q4_1:
      return format_of<Q41>;
    case Type::q5_0:
      return format_of<Q50>;
    case Type::q5_1:
      return format_of<Q51>;
    case Type::q8_0:
      return format_of<Q80>;
    case Type::q2_k:
      return format_of<Q2K>;
    case Type::q3_k:
      return format_of<Q3K>;
    case Type::q4_k:
      return format_of<Q4K>;
    case Type::q5_k:
      return format_of<Q5K>;
    case Type::q6_k:
      return format_of<Q6K>;
    case Type::iq1_s:
      return format_of<Iq1S>;
    case Type::iq1_m:
      return format_of<Iq1M>;
    case Type::iq2_xxs:
      return format_of<Iq2Xxs>;
    case Type::iq2_xs:
      return format_of<Iq2Xs>;
    case Type::iq2_s:
      return format_of<Iq2S>;
    case Type::iq3_xxs:
      return format_of<Iq3Xxs>;
    case Type::iq3_s:
      return format_of<Iq3S>;
    case Type::iq4_nl:
      return format_of<Iq4Nl>;
    case Type::iq4_xs:
      return format_of<Iq4Xs>;
    case Type::mxfp4:
      return format_of<Mxfp4>;
    case Type::nvfp4:
      return format_of<Nvfp4<Type::nvfp4>>;
    case Type::nvfp4_scaled:
      return format_of<Nvfp4<Type::nvfp4_scaled>>;
    case Type::affine8:
      return format_of<Affine8>;
    case Type::f32:
    case Type::f16:
    case Type::bf16:
      break;
  }
  return {};
}

PackedKernels table() { return {format, quantize_row}; }

}  // namespace
}  // namespace silt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace silt::cpu {

PackedKernels packed_kernels(int64_t target) { return SILT_CALL_FOR_TARGET(target, table); }

}  // namespace silt::cpu
#endif
