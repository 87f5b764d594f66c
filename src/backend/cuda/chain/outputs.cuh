// How a block of a chain turns the sums of its units into outs, with the bits of finish_outs() or gate_and_read().
//
// A warp takes a row of a tile. Four lanes take each of its parts, which are the splits or else the streams of a read.
#pragma once

#include "backend/cuda/chain/polled_buffer.cuh"
#include "backend/cuda/chain/task.cuh"

namespace silt::cuda {

// In the order of add_in_pairs(). A lane is left with the column lane / 8 of its four.
__device__ __forceinline__ float add_parts(float4 sum) {
  static_assert(max_splits == 8 && max_streams == 8);
  const auto trade = [lane = lane_index()](float low, float high, int bit) {
    return (lane & bit ? high : low) + __shfl_xor_sync(all_lanes, lane & bit ? low : high, bit);
  };
  const float half = trade(trade(sum.x, sum.z, 16), trade(sum.y, sum.w, 16), 8);
  return half + __shfl_xor_sync(all_lanes, half, 4);
}

// A lane's place in a row of one of a pass's tiles. The index counts such rows.
struct Place {
  uint32_t lane;
  int tile;
  int row;
  int first_column;  // of the lane's four
  int width;

  __device__ Place(const Task& task, int done, int index)
      : lane(fresh_lane_index()),
        tile(task.rows.quotient(index)),
        row(task.rows.remainder(index)),
        first_column((task.first_tile + done + tile) * tile_rows + 4 * (lane % 4)),
        width(task.weaves[0].matrix.rows) {}

  __device__ int part() const { return lane / 4; }
  __device__ int column() const { return first_column + lane / 8; }
  __device__ int at() const { return row * width + column(); }
  __device__ bool has_out() const { return column() < width && part() % 2 == 0; }

  __device__ float4* team_sums(const Task& task, int team) const {
    return reinterpret_cast<float4*>(task.team_sums + (team * task.rows.value + row) * task.sum_columns + first_column);
  }

  // What the sums meet, if anything: four of the stream that they gate, or one of the residual.
  __device__ const float* company(const Task& task) const {
    if (task.streams == nullptr) return task.residual != nullptr && has_out() ? task.residual + at() : nullptr;
    return part() < task.matrices ? task.streams + (row * task.matrices + part()) * width + first_column : nullptr;
  }
};

// A lane's four sums of some neighbouring units of one row.
struct UnitRun {
  uint32_t sums_at;  // in shared memory
  uint32_t factors_at;
  int stride;
  int length;

  UnitRun() = default;
  __device__ UnitRun(const Task& task, const Place& place, int first, int first_chunk, int count)
      : sums_at(shared_address(task.sums(task.weave_units(place.tile) + first) + place.row * tile_rows +
                               4 * (place.lane % 4))),
        factors_at(shared_address(task.operand().factors + place.row * task.chunks.value + first_chunk)),
        stride(task.rows.value * tile_rows),
        length(count) {}

  // With that of the run that lies so many units further, for a count of 2.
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

__device__ __forceinline__ void send_team_sums(const Task& task, int done, int count) {
  for (int index = fresh_thread_index() / 4; index < count; index += chain_threads / 4) {
    const Place place(task, done, index);
    float4 sum[1] = {};
    UnitRun(task, place, 0, 0, task.chunks.value).add(sum);
    post(place.team_sums(task, task.team), sum[0]);
  }
}

// All that a lane can work out about an out before the sums are there.
class Out {
 public:
  __device__ __forceinline__ void prepare(const Task& task, int done, int tiles, int index) {
    const Place place(task, done, index);
    const bool gates = task.streams != nullptr;
    const int first = place.part() * task.split_chunks;
    const int end = gates ? task.weave_units(1) : task.chunks.value;
    run_ = {task, place, first, gates ? 0 : first, min(task.split_chunks, end - first)};
    further_ = task.matrices != 2 || gates ? 0 : task.weave_count() == 1 ? task.chunks.value : task.weave_units(tiles);
    kind_ = gates ? Kind::gates : further_ > 0 ? Kind::glu : task.teams > 1 ? Kind::teams : Kind::plain;
    row_factor_at_ = shared_address(task.row_factors() + place.row);
    at_ = place.has_out() ? place.at() : -1;
    company_ = {0, task.weaves[1].matrix.scale,
                place.has_out() && task.bias != nullptr ? task.bias[place.column()] : 0};
    if (gates) company_ = {};
    const float* from = place.company(task);
    peek_if(from != nullptr && gates, company_, reinterpret_cast<const float4*>(from));
    peek_if(from != nullptr && !gates, company_.x, from);
  }

  // For the same out as prepare().
  __device__ __forceinline__ void send(const Chain& chain, const Task& task, int done, int index) {
    if (__any_sync(all_lanes, highest_word(company_) == unsent)) {
      const float* from = Place(task, done, index).company(task);
      if (kind_ == Kind::gates) receive(company_, reinterpret_cast<const float4*>(from), is_mail(chain, from));
      if (kind_ != Kind::gates) receive(company_.x, from, is_mail(chain, from));
    }
    float* mail = task.mail;
    float* lasting = task.out;
    const float value = __fadd_rn(total(task, done, index), kind_ == Kind::gates ? -0.0F : company_.x);
    if (at_ >= 0 && mail != nullptr) post(mail + at_, value);
    if (at_ >= 0 && lasting != nullptr) post(lasting + at_, value);
  }

 private:
  enum class Kind : int { plain, teams, glu, gates };

  __device__ __forceinline__ float total(const Task& task, int done, int index) const {
    const float scale = task.weaves[0].matrix.scale;
    const float factor = *shared_at<float>(row_factor_at_);
    if (kind_ == Kind::glu) {
      float4 sums[2] = {};
      run_.add(sums, further_);
      return gate_product(scale_sum(add_parts(sums[0]), scale, factor),
                          scale_sum(add_parts(sums[1]), company_.y, factor));
    }
    float4 sum[1] = {};
    if (kind_ == Kind::teams) {
      const Place place(task, done, index);
      const float4* from = place.team_sums(task, place.part());
      peek_if(place.part() < task.teams, sum[0], from);
      receive(sum[0], from, true);
    } else {
      run_.add(sum);
    }
    if (kind_ != Kind::gates) return __fadd_rn(scale_sum(add_parts(sum[0]), scale, factor), company_.z);
    return add_parts({gate_stream(sum[0].x, scale, company_.x), gate_stream(sum[0].y, scale, company_.y),
                      gate_stream(sum[0].z, scale, company_.z), gate_stream(sum[0].w, scale, company_.w)});
  }

  UnitRun run_;
  int further_;
  Kind kind_;
  uint32_t row_factor_at_;
  float4 company_;  // four of a stream; or the residual, the scale of a GLU's second matrix, and the bias
  int at_;          // or -1
};

}  // namespace silt::cuda
