// What the attention kernels share: the op's parameters, and QK norm and RoPE of a head, of which a lane holds a
// Float8.
#pragma once

#include <numbers>

#include "backend/cuda/runtime/math.cuh"
#include "backend/cuda/runtime/run.h"
#include "graph/selection.h"

namespace silt::cuda {

inline constexpr int max_head_size = 256;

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
  int heads;
  int kv_heads;
  int size;
  bool gated;
  bool adjacent;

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

  __device__ uint16_t* keys_in(uint16_t* page, int kv_head) const {
    return page + page_offset + kv_head * page_tokens * size;
  }
  __device__ int keys_to_values() const { return kv_heads * page_tokens * size; }
  __device__ uint16_t* cached_key(uint16_t* const* pages, int position, int kv_head) const {
    return keys_in(pages[position / page_tokens], kv_head) + position % page_tokens * size;
  }

  __device__ Float8 load(const float* head) const { return load_aligned_float8(head, 8 * lane_index(), size); }
  __device__ void store(float* head, const Float8& x) const { store_aligned_float8(head, 8 * lane_index(), size, x); }
  __device__ void store(uint16_t* head, const Float8& x) const {
    if (8 * lane_index() < size) reinterpret_cast<uint4*>(head)[lane_index()] = to_half8(x);
  }

  // A negative position undoes RoPE.
  __device__ __forceinline__ RopeAngles rope_at(int position) const {
    RopeAngles angles{};
#pragma unroll
    for (int part = 0; part < RopeAngles::per_lane; ++part) {
      const int i = 32 * part + lane_index();
      if (i >= rotary_pairs) break;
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

  __device__ void cache(uint16_t* place, const Float8& prepared_key, const Float8& value) const {
    store(place, prepared_key);
    store(place + keys_to_values(), value);
  }
};

// Appends the batch's keys and values to the KV cache, and writes its queries as F16 [row, head, size].
void prepare_heads(const AttentionParams& op, uint16_t* queries, Run& run);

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
          .page_offset = op.page_offset,
          .rotary_pairs = op.frequencies->columns,
          .heads = op.heads,
          .kv_heads = op.kv_heads,
          .size = op.head_size,
          .gated = op.gated,
          .adjacent = op.pairs == RopePairs::adjacent};
}

}  // namespace silt::cuda
