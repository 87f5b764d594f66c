// The GEMM with fused dequantisation on Hopper: persistent and warp-specialised, with TMA and WGMMA. It has the sums of
// split_k.cu, bit for bit. Each of a block's eight consumer warps dequantises a tile into the registers that are
// WGMMA's left side, and the operand in shared memory is the right side.
#include "backend/cuda/matmul/async_loader.cuh"
#include "backend/cuda/matmul/warpgroup_rings.cuh"

namespace silt::cuda {
namespace {

constexpr int consumer_threads = 32 * block_warps;
constexpr int producer_registers = 40;

// With fewer rows, the registers leave room for the kernels before and after.
constexpr int consumer_registers(int rows) { return rows == 32 ? 160 : rows == 64 ? 184 : 232; }
constexpr int launch_registers(int rows) { return (2 * consumer_registers(rows) + producer_registers) / 3; }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <int rows>
class Consumer {
 public:
  __device__ Consumer(const WarpgroupGemm& gemm, const Rings<rows>& rings, const float* row_factors, int warp)
      : gemm_(gemm), rings_(rings), row_factors_(row_factors), warp_(warp) {}

  // If only some rows have K splits, a part may span several. Those rows then start again from zero in each.
  __device__ __forceinline__ void run(const ItemPart& part) {
    const Matmul& matmul = gemm_.matmul;
    const Matrix& matrix = gemm_.segment(part).matrix;
    const int split_chunks = gemm_.row_group() * rows < matmul.split_rows ? matmul.split_chunks : matrix.chunks;
    float totals[rows / 2] = {};
    if (part.is_begun) {
      take_over();
      each_sum(part, part.begin / split_chunks, part.begin % split_chunks == 0 ? matmul.split_rows : 0,
               matmul.input.rows, totals, [](float& total, const float* sum) { total = __ldcg(sum); });
    }
    for (int begin = part.begin; begin < part.end;) {
      const int split = begin / split_chunks;
      const int end = min((split + 1) * split_chunks, part.end);
      with_codes(matrix.codes, [&](auto codes) {
#pragma unroll 1
        for (; begin < end; ++begin) {
          Half2 weights[packed_block_groups][group_pairs];
          decode<codes.value>(matrix, weights);
          multiply(weights, totals);
        }
      });
      if (matmul.sums == nullptr && part.is_ended) finish(part, totals);
      each_sum(part, split, 0, end == part.end ? matmul.input.rows : matmul.split_rows, totals,
               [](float& total, float* sum) {
                 *sum = total;
                 total = 0;
               });
    }
    if (!part.is_ended) hand_over();
  }

  // Ping-pong scheduling: the warpgroups take turns at the tensor cores, so that one decodes while the other
  // multiplies.
  __device__ void pass_turn() const {
    if (takes_turns) named_barrier_arrive<consumer_threads>(3 - warp_ / group_warps);
  }

 private:
  static constexpr bool takes_turns = rows > 32;

  __device__ void await_turn() const {
    if (takes_turns) named_barrier_sync<consumer_threads>(2 + warp_ / group_warps);
  }

  // The whole packed block is decoded first, since a warp can do little else while it feeds the tensor cores.
  template <Codes codes>
  __device__ __forceinline__ void decode(const Matrix& matrix, Half2 (&weights)[packed_block_groups][group_pairs]) {
    RingCursor& ring = rings_.weights;
    Dequantizer<codes> reader;
#pragma unroll
    for (int group = 0; group < packed_block_groups; ++group) {
      if (group % piece_groups(codes) == 0) {
        ring.await_full();
        const auto* piece = shared_at<std::byte>(ring.address());
        if (group == 0) reader.load_scales(matrix, piece + piece_planes(codes) * plane_bytes);
        reader.load_piece(piece);
      }
      reader.decode(matrix, group, weights[group]);
      if ((group + 1) % piece_groups(codes) > 0 || group + 1 == packed_block_groups) continue;
      fence_async_proxy();
      __syncwarp();
      release_weights();
    }
  }

  // The warp's reads must be complete, or the next copy could overtake them.
  __device__ __forceinline__ void release_weights() {
    if (lane_index() == 0) mbarrier_arrive(rings_.weights.empty());
    rings_.weights.advance();
  }

  __device__ __forceinline__ void multiply(const Half2 (&weights)[packed_block_groups][group_pairs],
                                           float (&totals)[rows / 2]) {
    RingCursor& ring = rings_.operand;
    float sums[rows / 2];
    uint64_t operands[2] = {wgmma_descriptor(ring.address())};
    uint64_t* const first_slot = ring.empty();
    ring.await_full();
    if (slot_slices(rows) < packed_block_groups) {
      ring.advance();
      operands[1] = wgmma_descriptor(ring.address());
      ring.await_full();
    }
    wgmma_fence();
    await_turn();
#pragma unroll
    for (int step = 0; step < 4 * packed_block_groups; ++step) {
      const int group = step / 4;
      const int offset = group % slot_slices(rows) * slice_bytes(rows) / 16 + 2 * (step % 4);
      wgmma(sums, weights[group] + 4 * (step % 4), operands[group / slot_slices(rows)] + offset, step > 0);
      if (step % 4 == 3 && group >= 2) wgmma_commit();
    }
    wgmma_wait<1>();
    pass_turn();
    release_weights();
    const uint32_t factors = rings_.factors() + lane_index() % 4 * sizeof(float4);
    wgmma_wait_for(sums);
    if (lane_index() < (slot_slices(rows) < packed_block_groups ? 2 : 1) * worker_blocks)
      mbarrier_arrive_in(lane_index() % worker_blocks, lane_index() < worker_blocks ? first_slot : ring.empty());
#pragma unroll
    for (int first = 0; first < rows / 2; first += 8) {
      const float4 four = load_shared(factors + 8 * first);
      const float each[8] = {four.x, four.y, four.x, four.y, four.z, four.w, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) totals[first + i] = fmaf(sums[first + i], each[i], totals[first + i]);
    }
    ring.advance();
  }

  // A lane's totals are those of two columns, 8 apart, in two neighbouring rows of every eight.
  static __device__ int row_of(int total) { return total / 4 * 8 + total % 2; }
  static __device__ int side_of(int total) { return total / 2 % 2; }

  // As apply_epilogue() would.
  __device__ __forceinline__ void finish(const ItemPart& part, float (&totals)[rows / 2]) const {
    const MatmulSegment& segment = gemm_.segment(part);
    const int lane = fresh_lane_index();
    const int column = gemm_.tile(part, warp_) * tile_rows + lane / 4;
    const int last = segment.matrix.rows - 1;
    const float biases[2] = {bias_of(segment, min(column, last)), bias_of(segment, min(column + 8, last))};
#pragma unroll
    for (int i = 0; i < rows / 2; ++i) {
      const float factor = row_factors_[2 * (lane % 4) + row_of(i)];
      totals[i] = __fadd_rn(scale_sum(totals[i], segment.matrix.scale, factor), biases[side_of(i)]);
    }
  }

  // Calls visit(total, its place among the sums or outputs) for the batch's rows from `first` to `end`.
  template <class Visit>
  __device__ __forceinline__ void each_sum(const ItemPart& part, int split, int first, int end,
                                           float (&totals)[rows / 2], Visit visit) const {
    const Matmul& matmul = gemm_.matmul;
    const MatmulSegment& segment = gemm_.segment(part);
    const int lane = fresh_lane_index();
    const int own_row = gemm_.row_group() * rows + 2 * (lane % 4);
    const int column = gemm_.tile(part, warp_) * tile_rows + lane / 4;
    const int stride = matmul.sums != nullptr ? matmul.sum_columns : segment.matrix.rows;
    float* const start =
        (matmul.sums != nullptr ? matmul.sums + segment.first_sum : segment.out) + int64_t{own_row} * stride + column;
    float* const in_split = start + int64_t{matmul.first_sum_row(split)} * stride;
    const bool exists[2] = {column < segment.matrix.rows, column + 8 < segment.matrix.rows};
#pragma unroll
    for (int i = 0; i < rows / 2; ++i) {
      const int row = own_row + row_of(i);
      float* place = (row < matmul.split_rows ? in_split : start) + row_of(i) * stride + 8 * side_of(i);
      if (row >= first && row < end && exists[side_of(i)]) visit(totals[i], place);
    }
  }

  __device__ uint32_t* flag_of(int worker) const {
    return gemm_.handed_over +
           ((gemm_.row_group() * gemm_.workers + worker) * worker_blocks + blockIdx.z) * block_warps + warp_;
  }

  __device__ void hand_over() const {
    __threadfence();
    __syncwarp();
    if (lane_index() == 0) increment_relaxed(flag_of(gemm_.worker()));
  }

  // The worker before has earlier blocks, which the GPU has started already.
  __device__ void take_over() const {
    uint32_t* flag = flag_of(gemm_.worker() - 1);
    while (__any_sync(all_lanes, load_relaxed(flag) == 0)) continue;
    __threadfence();
    if (lane_index() == 0) *flag = 0;
  }

  const WarpgroupGemm& gemm_;
  Rings<rows> rings_;
  const float* row_factors_;
  int warp_;
};

#endif

template <int rows>
__global__ void __maxnreg__(launch_registers(rows)) warpgroup_gemm(const __grid_constant__ WarpgroupGemm gemm) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __shared__ RingBarriers barriers[3];  // of each warpgroup's weights, and of the operand
  __shared__ float row_factors[rows];
  const Input& input = gemm.matmul.input;
  release_next_kernel();
  if (gemm.row_group() * rows >= input.rows) return await_inputs();
  if (const int ring = threadIdx.x / max_gemm_slots; ring < 3) {
    mbarrier_init(barriers[ring].full + threadIdx.x % max_gemm_slots, 1);
    mbarrier_init(barriers[ring].empty + threadIdx.x % max_gemm_slots,
                  ring < 2 ? group_warps : worker_blocks * block_warps);
    fence_async_proxy();
  }
  __syncthreads();
  cluster_arrive();
  cluster_wait();
  if (const int warp = uniform_warp_index(); warp >= block_warps) {
    shrink_registers<producer_registers>();
    const int ring = warp - block_warps;
    const Rings<rows> rings(gemm, barriers, ring % 2, ring * group_warps);
    if (ring < 2) produce_weights(gemm, rings.weights, ring);
    if (ring == 2 && lane_index() == 0) produce_operand(gemm, rings);
  } else {
    grow_registers<consumer_registers(rows)>();
    Consumer<rows> consumer(gemm, {gemm, barriers, warp / group_warps, warp}, row_factors, warp);
    if (warp >= group_warps) consumer.pass_turn();
    await_inputs();
    if (gemm.matmul.sums == nullptr) {
      const int row = min(gemm.row_group() * rows + static_cast<int>(threadIdx.x), input.rows - 1);
      if (threadIdx.x < rows) row_factors[threadIdx.x] = thread_norm_factor(input, gemm.operand.squares, row);
      named_barrier_sync<consumer_threads>();
    }
    gemm.schedule.each_part(gemm.worker(), [&](const ItemPart& part) { consumer.run(part); });
  }
#endif
}

}  // namespace

void enqueue_warpgroup_gemm(Matmul matmul, const Operand& operand, Run& run) {
  const int rows = operand.group_rows;
  const WarpgroupPlan plan = plan_warpgroups(matmul, rows, run.device.sm_count());
  cut_segments(matmul, matmul.count, worker_rows);
  const int max_blocks = ceil_div(matmul.input.rows, 32) * run.device.sm_count();
  WarpgroupGemm gemm{.matmul = matmul,
                     .operand = operand,
                     .schedule = plan.schedule,
                     .workers = plan.schedule.workers(),
                     .handed_over = run.counters.take<uint32_t>(int64_t{max_blocks} * block_warps),
                     .tile_bytes = widest_slot(matmul)};
  const int operand_bytes = swizzle_alignment + operand_slots(rows) * operand_slot_bytes(rows) + factor_bytes(rows);
  const int slot_bytes = block_warps * gemm.tile_bytes;
  gemm.weight_slots = std::min(max_gemm_slots, (run.device.max_shared_bytes() - operand_bytes) / slot_bytes);
  const LaunchShape shape{.blocks = dim3(plan.concurrent_groups,
                                         gemm.workers * ceil_div(plan.groups, plan.concurrent_groups), worker_blocks),
                          .threads = consumer_threads + warpgroup_threads,
                          .shared_bytes = static_cast<size_t>(operand_bytes + gemm.weight_slots * slot_bytes),
                          .clustered = true};
  run.launch(rows == 32 ? warpgroup_gemm<32> : rows == 64 ? warpgroup_gemm<64> : warpgroup_gemm<128>, shape, gemm);
}

}  // namespace silt::cuda
