// What attention's kernels share: the op as they see it, and the preparation of a head, of which a lane holds Eight.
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

// The cosines and sines by which a position turns the pairs that a lane takes.
struct Turns {
  static constexpr int most = max_head_size / 2 / 32;

  float2 of[most];
};

struct Heads {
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
  int turning_pairs;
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

  __device__ Eight load(const float* head) const { return load_whole_eight(head, 8 * lane_index(), size); }
  __device__ void store(float* head, const Eight& x) const { store_whole_eight(head, 8 * lane_index(), size, x); }
  __device__ void store(uint16_t* head, const Eight& x) const {
    if (8 * lane_index() < size) reinterpret_cast<uint4*>(head)[lane_index()] = narrow_eight(x);
  }

  // A negative position undoes RoPE.
  __device__ __forceinline__ Turns turns_at(int position) const {
    Turns turns{};
#pragma unroll
    for (int part = 0; part < Turns::most; ++part) {
      const int i = 32 * part + lane_index();
      if (i >= turning_pairs) break;
      const double laps = __fmul_rn(static_cast<float>(position), frequencies[i]) * (0.5 * std::numbers::inv_pi);
      sincospif(2 * static_cast<float>(laps - rint(laps)), &turns.of[part].y, &turns.of[part].x);
    }
    return turns;
  }

  // `room` is max_head_size floats of shared memory for this warp.
  __device__ __forceinline__ Eight rotate(const Eight& x, const Turns& turns, float* room) const {
    store(room, x);
    __syncwarp();
#pragma unroll
    for (int part = 0; part < Turns::most; ++part) {
      const int i = 32 * part + lane_index();
      if (i >= turning_pairs) break;
      const auto [cosine, sine] = turns.of[part];
      float& first = room[adjacent ? 2 * i : i];
      float& second = room[adjacent ? 2 * i + 1 : i + turning_pairs];
      const float turned = fmaf(first, cosine, -__fmul_rn(second, sine));
      second = fmaf(second, cosine, __fmul_rn(first, sine));
      first = turned;
    }
    __syncwarp();
    return load(room);
  }

  // What a head needs besides its own numbers. It can be made before they are ready.
  struct Preparation {
    const HeadNorm& norm;
    Eight scale;
    Turns turns;
  };

  __device__ __forceinline__ Preparation preparation(const HeadNorm& norm, const Turns& turns) const {
    return {norm, norm.scale != nullptr ? load(norm.scale) : Eight{}, turns};
  }

  __device__ __forceinline__ Eight prepare(Eight x, const Preparation& with, float* room) const {
    if (with.norm.scale != nullptr) x = x * with.scale * inverse_rms(warp_sum(dot(x, x)), size, with.norm.epsilon);
    return rotate(x, with.turns, room);
  }

  __device__ __forceinline__ Eight prepared_query(int row, int head, const Turns& turns, float* room) const {
    return prepare(load(q + query_at(row, head)), preparation(q_norm, turns), room);
  }

  __device__ void cache(uint16_t* place, const Eight& prepared_key, const Eight& value) const {
    store(place, prepared_key);
    store(place + keys_to_values(), value);
  }
};

// Caches the batch's keys and values, and writes its queries as F16 [row, head, size].
void prepare_heads(const Heads& op, uint16_t* queries, Run& run);

// Does the whole op, unless every row of the batch sees all before it.
bool try_sparse_attention(const Heads& op, Run& run);

inline Heads describe_heads(const Attention& op, const Run& run) {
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
          .turning_pairs = op.frequencies->columns,
          .heads = op.heads,
          .kv_heads = op.kv_heads,
          .size = op.head_size,
          .gated = op.gated,
          .adjacent = op.pairs == RopePairs::adjacent};
}

}  // namespace silt::cuda
