// What the attention kernels share: the op's parameters, and QK norm and RoPE of a head, of which a lane holds a
// Float8.
#pragma once

#include <numbers>

#include "backend/cuda/attention/online_softmax.cuh"
#include "backend/cuda/runtime/math.cuh"
#include "backend/cuda/runtime/run.h"
#include "graph/selection.h"

namespace silt::cuda {

inline constexpr int max_head_size = 256;
inline constexpr int kv_block = 32;  // the elements that share a scale in Q8_0

// Eight codes of a quantised KV cache.
__device__ inline Float8 dequantize_kv(uint2 codes, uint16_t scale) {
  Float8 x;
#pragma unroll
  for (int i = 0; i < 8; ++i) x[i] = static_cast<int8_t>((i < 4 ? codes.x : codes.y) >> 8 * (i % 4));
  return x * from_half(scale);
}

struct HeadNorm {
  const float* scale = nullptr;  // or none
  float epsilon = 0;
};

// RoPE's cosines and sines at one position, for the pairs that a lane rotates.
struct RopeAngles {
  static constexpr int per_lane = max_head_size / 2 / 32;

  float2 of[per_lane];
};

struct AttentionParams {
  const float* q;
  const float* k;
  const float* v;
  float* out;
  const float* blocks;
  int budget;  // 0 without a selection
  int block_tokens;
  HeadNorm q_norm;
  HeadNorm k_norm;
  const float* frequencies;
  int64_t page_offset;
  int rotary_pairs;
  RopeSections sections;
  int heads;
  int kv_heads;
  int size;
  bool gated;
  bool adjacent;
  bool quantized;  // the KV cache is Q8_0; offsets in a page still count 16-bit words

  __host__ __device__ int group() const { return heads / kv_heads; }
  __device__ float score_scale() const { return rsqrtf(static_cast<float>(size)); }

  __device__ Selection<float> selection(int64_t row, int position) const {
    return budget == 0 ? Selection<float>(position)
                       : Selection<float>(position, blocks + row * budget, budget, block_tokens);
  }

  // Where a head starts in q (its gate follows it), in k or v, and in out.
  __device__ int64_t query_at(int64_t row, int head) const { return out_at(row, head) * (gated ? 2 : 1); }
  __device__ int64_t key_at(int64_t row, int kv_head) const { return (row * kv_heads + kv_head) * size; }
  __device__ int64_t out_at(int64_t row, int head) const { return (row * heads + head) * size; }

  // The words of one position's key, without scales, and of a head's keys in a page.
  __device__ int key_words() const { return quantized ? size / 2 : size; }
  __device__ int head_words() const { return page_tokens * (key_words() + (quantized ? size / kv_block : 0)); }

  __device__ uint16_t* keys_in(uint16_t* page, int kv_head) const {
    return page + page_offset + kv_head * head_words();
  }
  __device__ int keys_to_values() const { return kv_heads * head_words(); }
  __device__ uint16_t* cached_key(uint16_t* const* pages, int position, int kv_head) const {
    return keys_in(pages[position / page_tokens], kv_head) + position % page_tokens * key_words();
  }

  // From a position's codes to the scale of one of their columns.
  __device__ int codes_to_scale(int position, int column) const {
    const int within = position % page_tokens;
    return (page_tokens - within) * key_words() + (within * size + column) / kv_block;
  }

  // Eight columns of the cached key or value that starts at `place`.
  __device__ Float8 read_cached(const uint16_t* place, int position, int column) const {
    if (!quantized) return from_half8(*reinterpret_cast<const uint4*>(place + column));
    return dequantize_kv(*reinterpret_cast<const uint2*>(place + column / 2), place[codes_to_scale(position, column)]);
  }

  __device__ Float8 load(const float* head) const { return load_aligned_float8(head, 8 * lane_index(), size); }
  __device__ void store(float* head, const Float8& x) const { store_aligned_float8(head, 8 * lane_index(), size, x); }
  __device__ void store(uint16_t* head, const Float8& x) const {
    if (8 * lane_index() < size) reinterpret_cast<uint4*>(head)[lane_index()] = to_half8(x);
  }

  // A negative position undoes RoPE.
  __device__ __forceinline__ RopeAngles rope_at(RopePosition at) const {
    RopeAngles angles{};
#pragma unroll
    for (int part = 0; part < RopeAngles::per_lane; ++part) {
      const int i = 32 * part + lane_index();
      if (i >= rotary_pairs) break;
      const int position = sections.position_for(i, at);
      const double revolutions = __fmul_rn(static_cast<float>(position), frequencies[i]) * (0.5 * std::numbers::inv_pi);
      sincospif(2 * static_cast<float>(revolutions - rint(revolutions)), &angles.of[part].y, &angles.of[part].x);
    }
    return angles;
  }

  // `scratch` is max_head_size floats of shared memory for this warp.
  __device__ __forceinline__ Float8 rotate(const Float8& x, const RopeAngles& angles, float* scratch) const {
    store(scratch, x);
    __syncwarp();
#pragma unroll
    for (int part = 0; part < RopeAngles::per_lane; ++part) {
      const int i = 32 * part + lane_index();
      if (i >= rotary_pairs) break;
      const auto [cosine, sine] = angles.of[part];
      float& first = scratch[adjacent ? 2 * i : i];
      float& second = scratch[adjacent ? 2 * i + 1 : i + rotary_pairs];
      const float rotated = fmaf(first, cosine, -__fmul_rn(second, sine));
      second = fmaf(second, cosine, __fmul_rn(first, sine));
      first = rotated;
    }
    __syncwarp();
    return load(scratch);
  }

  // The norm's scale and RoPE's angles, which can be loaded before the head's values are ready.
  struct Preparation {
    const HeadNorm& norm;
    Float8 scale;
    RopeAngles angles;
  };

  __device__ __forceinline__ Preparation preparation(const HeadNorm& norm, const RopeAngles& angles) const {
    return {norm, norm.scale != nullptr ? load(norm.scale) : Float8{}, angles};
  }

  __device__ __forceinline__ Float8 prepare(Float8 x, const Preparation& with, float* scratch) const {
    if (with.norm.scale != nullptr) x = x * with.scale * inverse_rms(warp_sum(dot(x, x)), size, with.norm.epsilon);
    return rotate(x, with.angles, scratch);
  }

  __device__ __forceinline__ Float8 prepared_query(int row, int head, const RopeAngles& angles, float* scratch) const {
    return prepare(load(q + query_at(row, head)), preparation(q_norm, angles), scratch);
  }

  __device__ void write_cached(uint16_t* place, int position, Float8 x) const {
    if (!quantized) return store(place, x);
    float largest = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) largest = fmaxf(largest, fabsf(x[i]));
    const uint16_t scale = to_half(warp_reduce<kv_block / 8>(largest, Max{}) / 127);
    const float inverse = scale == 0 ? 0 : 1 / from_half(scale);
    uint2 codes{};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int code = min(max(__float2int_rn(x[i] * inverse), -127), 127);
      (i < 4 ? codes.x : codes.y) |= (static_cast<uint32_t>(code) & 0xffU) << 8 * (i % 4);
    }
    const int column = 8 * lane_index();
    if (column >= size) return;
    *reinterpret_cast<uint2*>(place + column / 2) = codes;
    if (column % kv_block == 0) place[codes_to_scale(position, column)] = scale;
  }

  __device__ void cache(uint16_t* place, int position, const Float8& prepared_key, const Float8& value) const {
    write_cached(place, position, prepared_key);
    write_cached(place + keys_to_values(), position, value);
  }
};

// Normalises and gates a warp's results for one head, and writes those of its first `rows` rows. The sums are whole.
template <int size>
__device__ __forceinline__ void store_gated(const AttentionParams& op, const OnlineSoftmax<size>& softmax,
                                            int first_row, int rows, int head) {
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int query = result_row(2 * side);
    if (query >= rows) continue;
    const float* gates = op.q + op.query_at(first_row + query, head) + op.size;
    float* out = op.out + op.out_at(first_row + query, head);
    const float factor = 1 / softmax.row_sums[side];
#pragma unroll
    for (int first_piece = 0; first_piece < size / 8; first_piece += 8) {
      float2 gate[8];  // read together, since the compiler would not move a read above a write
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int column = result_column(first_piece + i, 0);
        gate[i] = op.gated && column < op.size ? *reinterpret_cast<const float2*>(gates + column)
                                               : float2{INFINITY, INFINITY};
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int column = result_column(first_piece + i, 0);
        const float* accumulator = softmax.accumulator[first_piece + i] + 2 * side;
        if (column >= op.size) continue;
        *reinterpret_cast<float2*>(out + column) = {accumulator[0] * factor * sigmoid(gate[i].x),
                                                    accumulator[1] * factor * sigmoid(gate[i].y)};
      }
    }
  }
}

// Appends the batch's keys and values to the KV cache, and writes its queries as F16 [row, head, size].
void prepare_heads(const AttentionParams& op, int first_row, uint16_t* queries, Run& run);

// Runs the whole op, unless attention is dense for every row of the batch.
bool try_sparse_attention(const AttentionParams& op, Run& run);

inline AttentionParams describe_attention(const Attention& op, const Run& run) {
  const auto norm = [](const std::optional<Norm>& of) {
    return of ? HeadNorm{floats_of(of->scale), of->epsilon} : HeadNorm{};
  };
  return {.q = run.at(op.q),
          .k = run.at(op.k),
          .v = run.at(op.v),
          .out = run.at(op.out),
          .blocks = run.at(op.blocks),
          .budget = op.blocks ? run.width(op.blocks) : 0,
          .block_tokens = op.block_tokens,
          .q_norm = norm(op.q_norm),
          .k_norm = norm(op.k_norm),
          .frequencies = floats_of(op.frequencies),
          .page_offset = static_cast<int64_t>(byte_count(run.kv_type, op.page_offset) / sizeof(uint16_t)),
          .rotary_pairs = op.frequencies->columns,
          .sections = op.sections,
          .heads = op.heads,
          .kv_heads = op.kv_heads,
          .size = op.head_size,
          .gated = op.gated,
          .adjacent = op.pairs == RopePairs::adjacent,
          .quantized = run.kv_type != Type::f16};
}

}  // namespace silt::cuda
