// What attention's kernels share: the op as they see it, and the preparation of a head, of which a lane holds Eight.
#pragma once

#include <numbers>

#include "backend/cuda/math.cuh"
#include "backend/cuda/run.h"
#include "graph/selection.h"

namespace silt::cuda {

inline constexpr int most_head_size = 256;

struct HeadNorm {
  const float* scale = nullptr;  // or none
  float epsilon = 0;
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

  // RoPE; a negative position undoes it. `room` is most_head_size floats of shared memory for this warp.
  __device__ Eight rotate(const Eight& x, int position, float* room) const {
    store(room, x);
    __syncwarp();
    for (int i = lane_index(); i < turning_pairs; i += 32) {
      const double turns = __fmul_rn(static_cast<float>(position), frequencies[i]) * (0.5 * std::numbers::inv_pi);
      float sine;
      float cosine;
      sincospif(2 * static_cast<float>(turns - rint(turns)), &sine, &cosine);
      float& first = room[adjacent ? 2 * i : i];
      float& second = room[adjacent ? 2 * i + 1 : i + turning_pairs];
      const float turned = fmaf(first, cosine, -__fmul_rn(second, sine));
      second = fmaf(second, cosine, __fmul_rn(first, sine));
      first = turned;
    }
    __syncwarp();
    return load(room);
  }

  __device__ Eight prepare(Eight x, const HeadNorm& norm, int position, float* room) const {
    if (norm.scale != nullptr) x = x * load(norm.scale) * inverse_rms(warp_sum(dot(x, x)), size, norm.epsilon);
    return rotate(x, position, room);
  }

  __device__ Eight prepared_query(int row, int head, int position, float* room) const {
    return prepare(load(q + query_at(row, head)), q_norm, position, room);
  }

  // Writes a row's key and value to its page.
  __device__ void cache(int row, int kv_head, uint16_t* const* pages, int position, float* room) const {
    uint16_t* key = cached_key(pages, position, kv_head);
    const Eight value = load(v + key_at(row, kv_head));
    store(key, prepare(load(k + key_at(row, kv_head)), k_norm, position, room));
    store(key + keys_to_values(), value);
  }
};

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
