// The epilogue of a chained matmul: reduces a block's partial sums to outputs, bit-identical to apply_epilogue() or
// gate_and_read().
//
// A warp takes one row of a tile, with four lanes for each part: a K split, or a stream of a ReadStreams.
#pragma once

#include "backend/cuda/chain/experts.cuh"
#include "backend/cuda/chain/polled_buffer.cuh"
#include "backend/cuda/chain/task.cuh"

namespace silt::cuda {

// In the order of pairwise_sum(). A lane ends with column lane / 8 of its four.
__device__ __forceinline__ float reduce_parts(float4 sum) {
  static_assert(max_splits == 8 && max_streams == 8);
  const auto exchange = [lane = lane_index()](float low, float high, int bit) {
    return (lane & bit ? high : low) + __shfl_xor_sync(all_lanes, lane & bit ? low : high, bit);
  };
  const float half = exchange(exchange(sum.x, sum.z, 16), exchange(sum.y, sum.w, 16), 8);
  return half + __shfl_xor_sync(all_lanes, half, 4);
}

// A lane's position in one row of one of a pass's tiles. `index` counts such rows.
struct OutputPosition {
  uint32_t lane;
  int tile;
  int row;
  int first_column;  // of the lane's four
  int width;

  __device__ OutputPosition(const Task& task, int done, int index)
      : lane(fresh_lane_index()),
        tile(task.rows.quotient(index)),
        row(task.rows.remainder(index)),
        first_column((task.first_tile + done + tile) * tile_rows + 4 * (lane % 4)),
        width(task.matrix_sets[0].matrix.rows) {}

  __device__ int part() const { return lane / 4; }
  __device__ int column() const { return first_column + lane / 8; }
  __device__ int at() const { return row * width + column(); }
  __device__ bool has_output() const { return column() < width && part() % 2 == 0; }

  __device__ float4* split_sums(const Task& task, int split_group) const {
    return reinterpret_cast<float4*>(task.split_sums + (split_group * task.rows.value + row) * task.sum_columns +
                                     first_column);
  }

  // The epilogue's other input, if any: four elements of the gated stream, or one of the residual.
  __device__ const float* epilogue_input(const Task& task) const {
    if (task.streams == nullptr) return task.residual != nullptr && has_output() ? task.residual + at() : nullptr;
    return part() < task.matrices ? task.streams + (row * task.matrices + part()) * width + first_column : nullptr;
  }
};

// A lane's four partial sums from each of some consecutive packed blocks, for one row.
struct PartialSums {
  uint32_t sums_at;  // in shared memory
  uint32_t factors_at;
  int stride;
  int length;

  PartialSums() = default;
  __device__ PartialSums(const Task& task, const OutputPosition& place, int first, int first_chunk, int count)
      : sums_at(shared_address(task.sums(task.set_packed_blocks(place.tile) + first) + place.row * tile_rows +
                               4 * (place.lane % 4))),
        factors_at(shared_address(task.operand().factors + place.row * task.chunks.value + first_chunk)),
        stride(task.rows.value * tile_rows),
        length(count) {}

  // With a count of 2, also sums the run that lies `further` packed blocks on: a GLU's second matrix.
  template <int count>
  __device__ __forceinline__ void add(float4 (&totals)[count], int further = 0) const {
    const float* sums = shared_at<float>(sums_at);
    const float* factors = shared_at<float>(factors_at);
#pragma unroll 1
    for (int first = 0; first < length; first += 3) {
#pragma unroll
      for (int i = first; i < first + 3; ++i) {
#pragma unroll
        for (int run = 0; run < count; ++run) {
          if (i < length)
            totals[run] = add_scaled(totals[run], vector_at(sums + (run * further + i) * stride), factors[i]);
        }
      }
    }
  }
};

__device__ __forceinline__ void publish_split_sums(const Task& task, int done, int count) {
  for (int index = fresh_thread_index() / 4; index < count; index += consumer_threads / 4) {
    const OutputPosition place(task, done, index);
    float4 sum[1] = {};
    PartialSums(task, place, 0, 0, task.chunks.value).add(sum);
    store_relaxed(place.split_sums(task, task.split_group), sum[0]);
  }
}

// One output element. prepare() does everything that does not need the sums, to take it off the critical path.
template <bool has_experts>
class OutputElement {
 public:
  __device__ __forceinline__ void prepare(const Task& task, int done, int tiles, int index) {
    const OutputPosition place(task, done, index);
    const bool gates = task.streams != nullptr;
    const int first = place.part() * task.split_chunks;
    const int end = gates ? task.set_packed_blocks(1) : task.chunks.value;
    run_ = {task, place, first, gates ? 0 : first, min(task.split_chunks, end - first)};
    further_ = task.matrices != 2 || gates ? 0
               : task.set_count() == 1     ? task.chunks.value
                                           : task.set_packed_blocks(tiles);
    kind_ = gates ? Kind::gates : further_ > 0 ? Kind::glu : task.split_groups > 1 ? Kind::split_groups : Kind::plain;
    row_factor_at_ = shared_address(task.row_factors() + place.row);
    if (has_experts && task.sums_experts) {
      kind_ = Kind::experts;
      row_factor_at_ = shared_address(chosen_experts().weights + place.part());
    }
    at_ = place.has_output() ? place.at() : -1;
    epilogue_input_ = {0, task.matrix_sets[1].matrix.scale,
                       place.has_output() && task.bias != nullptr ? task.bias[place.column()] : 0};
    if (gates) epilogue_input_ = {};
    const float* from = place.epilogue_input(task);
    load_relaxed_if(from != nullptr && gates, epilogue_input_, reinterpret_cast<const float4*>(from));
    load_relaxed_if(from != nullptr && !gates, epilogue_input_.x, from);
  }

  // For the same element as prepare().
  __device__ __forceinline__ void publish(const Chain& chain, const Task& task, int done, int index) {
    if (__any_sync(all_lanes, highest_word(epilogue_input_) == not_ready)) {
      const float* from = OutputPosition(task, done, index).epilogue_input(task);
      if (kind_ == Kind::gates)
        poll_until_ready(epilogue_input_, reinterpret_cast<const float4*>(from), is_polled(chain, from));
      if (kind_ != Kind::gates) poll_until_ready(epilogue_input_.x, from, is_polled(chain, from));
    }
    float* polled = task.polled;
    float* live = task.out;
    const float value = __fadd_rn(total(task, done, index), kind_ == Kind::gates ? -0.0F : epilogue_input_.x);
    if (at_ >= 0 && polled != nullptr) store_relaxed(polled + at_, value);
    if (at_ >= 0 && live != nullptr) store_relaxed(live + at_, value);
  }

 private:
  enum class Kind : int { plain, split_groups, glu, gates, experts };

  __device__ __forceinline__ float total(const Task& task, int done, int index) const {
    const float scale = task.matrix_sets[0].matrix.scale;
    const float factor = *shared_at<float>(row_factor_at_);
    if (kind_ == Kind::glu) {
      float4 sums[2] = {};
      run_.add(sums, further_);
      return swiglu(scale_sum(reduce_parts(sums[0]), scale, factor),
                    scale_sum(reduce_parts(sums[1]), epilogue_input_.y, factor));
    }
    float4 sum[1] = {};
    if (kind_ == Kind::split_groups) {
      const OutputPosition place(task, done, index);
      const float4* from = place.split_sums(task, place.part());
      load_relaxed_if(place.part() < task.split_groups, sum[0], from);
      poll_until_ready(sum[0], from, true);
    } else {
      run_.add(sum);
    }
    if (has_experts && kind_ == Kind::experts)
      return reduce_parts(rounded_product(rounded_product(sum[0], scale), factor));
    if (kind_ != Kind::gates) return __fadd_rn(scale_sum(reduce_parts(sum[0]), scale, factor), epilogue_input_.z);
    return reduce_parts(
        {gate_stream(sum[0].x, scale, epilogue_input_.x), gate_stream(sum[0].y, scale, epilogue_input_.y),
         gate_stream(sum[0].z, scale, epilogue_input_.z), gate_stream(sum[0].w, scale, epilogue_input_.w)});
  }

  PartialSums run_;
  int further_;
  Kind kind_;
  uint32_t row_factor_at_;
  float4 epilogue_input_;  // four of a stream; or the residual, the scale of a GLU's second matrix, and the bias
  int at_;                 // or -1
};

}  // namespace silt::cuda
