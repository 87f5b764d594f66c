// The chain kernel: persistent and warp-specialised, with one block per SM. While the producer warps load weights, the
// consumer warps run each matmul: they poll and stage its input, multiply the packed blocks, and publish the outputs.
// Attention and DeltaNet stay outside: one persistent kernel for the whole step is 14 to 25% slower on an H100.
#include "backend/cuda/chain/inputs.cuh"
#include "backend/cuda/chain/outputs.cuh"
#include "backend/cuda/chain/producer.cuh"
#include "backend/cuda/matmul/direct_block.cuh"

namespace silt::cuda {
namespace {

constexpr int warps = consumer_warps;
static_assert(warps <= Ring::max_consumers && max_chain_length < warps);

constexpr bool is_rare(Codes codes) { return code_bits(codes) < 4; }

// A lane's state for multiplying the packed blocks of one pass.
struct GemvPass {
  const uint4* halves;
  AccumulatorStore places;
  FastDivisor chunks;
  int sums_per_packed_block;
  uint32_t packed_blocks;  // of one matrix set

  __device__ GemvPass(const Task& task, int tiles, uint32_t lane)
      : halves(task.operand().halves + min(lane / 4, task.rows.value - 1) * row_stride(task.chunks.value) +
               lane % 4 * quarter_stride),
        places(task.sums(0), task.rows.value, lane),
        chunks(task.chunks),
        sums_per_packed_block(task.rows.value * tile_rows),
        packed_blocks(task.set_packed_blocks(tiles)) {}

  // Strides by warps over a matrix set's packed blocks, from `packed_block` on. `earlier` counts the pass's blocks
  // before this set.
  template <Codes codes>
  __device__ __forceinline__ void multiply_packed_blocks(const Matrix& matrix, const Ring& ring, int first_load,
                                                         uint32_t packed_block, int earlier,
                                                         const uint32_t* codebooks) const {
    constexpr uint32_t each = blocks_per_load(codes);
    do {
      const uint32_t load = first_load + packed_block / each;
      const uint4* operand = halves + chunks.remainder(packed_block) * chunk_stride;
      float parts[4] = {};
      multiply_packed_block<codes>(parts, matrix, ring.acquire(load) + packed_block % each * matrix.packed_block_bytes,
                                   operand, 1, codebooks);
      places.store(parts, (earlier + packed_block) * sums_per_packed_block);
      ring.release(load);
      packed_block += warps;
    } while (packed_block < packed_blocks);
  }
};

__device__ __forceinline__ uint32_t* shared_codebooks(const Chain& chain) {
  return reinterpret_cast<uint32_t*>(dynamic_shared<std::byte>() + chain.codebooks_at);
}

// Called by the consumers, whose next barrier publishes the copy.
__device__ __forceinline__ void copy_codebooks(const Chain& chain) {
#pragma unroll 1
  for (int index = threadIdx.x; 16 * index < chain.codebook_bytes; index += consumer_threads) {
    reinterpret_cast<uint4*>(shared_codebooks(chain))[index] =
        reinterpret_cast<const uint4*>(global_codebooks.rows)[index];
  }
}

// Called by the warp for that row, once the input is staged.
template <bool has_experts>
__device__ __forceinline__ void end_staging(const Chain& chain, const Task& task, int row, bool is_first) {
  float factor = norm_factor(task.input, task.operand().squares, row);
  if (has_experts && task.row_gates != nullptr) {
    load_relaxed_if(true, factor, task.row_gates + row);
    poll_until_ready(factor, task.row_gates + row, is_polled(chain, task.row_gates));
    factor = sigmoid(factor);
  }
  if (lane_index() == 0) task.row_factors()[row] = factor;
  if (row > 0) return;
  if (is_first) release_next_kernel();
  if (lane_index() == 0) task.arrive(Arrival::staged);
  if (task.out != nullptr) task.await_all(Arrival::staged);
}

// A lone warp issues an instruction about every five cycles, so address arithmetic is placed where other warps keep the
// SM busy or the input is still in flight. `load` counts the ring's loads.
template <bool is_general>
__device__ __forceinline__ void run_pass(const Chain& chain, const Task& task, const Ring& ring, int done, int warp,
                                         bool is_first, int& load) {
  const auto tiles = [&] { return min(task.pass_tiles, task.tiles - done); };
  const int outputs = tiles() * task.rows.value;
  const int row = max_chained_rows - 1 - warp;
  const bool ends_staging = done == 0 && row >= 0 && row < task.rows.value;
  const GemvPass pass(task, tiles(), fresh_lane_index());
  InterleavedMatrices matrix_set = task.matrix_sets[0];
  // The last warps have the least other work.
  const int first_output = (warps - 1 - warp) * task.split_groups + task.split_group;
  int index = first_output < outputs ? first_output : -1;
  const bool has_second = task.set_count() == 2;
  if (done == 0) stage(chain, task, warp, is_first);
  sync_consumers();

  OutputElement<is_general> out{};
  if (index >= 0) out.prepare(task, done, tiles(), index);
  if (threadIdx.x == 0 && done == 0) ring.toggle_consuming();
  if (ends_staging) end_staging<is_general>(chain, task, row, is_first);
  for (int earlier = 0;; earlier += pass.packed_blocks) {
    if (const uint32_t first = static_cast<uint32_t>(warp - earlier) % warps; first < pass.packed_blocks) {
      with_layout(matrix_set.matrix, [&](auto codes, const Matrix& matrix) {
        if constexpr (!is_general && is_rare(codes.value)) __builtin_unreachable();
        pass.multiply_packed_blocks<codes.value>(matrix, ring, load, first, earlier, shared_codebooks(chain));
      });
    }
    load += matrix_set.blocks_per_load.quotient(pass.packed_blocks - 1) + 1;
    if (!has_second || earlier > 0) break;
    matrix_set = task.matrix_sets[1];
  }
  const int split_groups = task.split_groups;
  sync_consumers();

  if (threadIdx.x == 0 && done + task.pass_tiles >= task.tiles) ring.toggle_consuming();
  if (split_groups > 1) publish_split_sums(task, done, tiles() * task.rows.value);
  while (index >= 0) {
    out.publish(chain, task, done, index);
    index += warps * split_groups;
    if (index >= tiles() * task.rows.value) break;
    out.prepare(task, done, tiles(), index);
  }
}

__device__ __forceinline__ void skip(const Task& task, bool is_first) {
  if (threadIdx.x > 0) return;
  if (is_first) {
    await_inputs();
    release_next_kernel();
  }
  task.arrive(Arrival::begun);
  task.arrive(Arrival::staged);
}

__device__ void prefetch_scales(const ChainedMatmul& matmul) {
  const float* scale = matmul.write.y != nullptr ? matmul.write.scale : matmul.input.norm_scale;
  if (scale != nullptr) warp_prefetch(scale, matmul.input.columns * sizeof(float));
}

// A register spill would cost several percent: the ring buffer leaves too little L1 cache to hold it.
// Even the tests for experts and for the rare codes slow a small model, so they are compiled apart.
template <bool is_general>
__global__ void __maxnreg__(96) chained_gemv(const __grid_constant__ Chain chain) {
  __shared__ __align__(16) std::byte task_memory[(max_chain_length + 1) * sizeof(Task)];
  auto* tasks = shared_at<Task>(warp_uniform(shared_address(task_memory)));
  const Ring ring(chain.slots);
  const int warp = uniform_warp_index();
  if (warp < warps) ring.prepare<warps>(warp);
  if (warp <= chain.count) {
    if (lane_index() == 0) tasks[warp].describe(chain.matmuls[warp]);
    if (blockIdx.x == warp) prefetch_scales(chain.matmuls[warp]);
  }
  __syncthreads();
  if (warp >= warps) return run_producer<is_general>(chain, tasks, ring, warp - warps);

  if (is_general) copy_codebooks(chain);
  int load = 0;
  for (const Task* task = tasks; task < tasks + chain.count; ++task) {
    for (int done = 0; done < task->tiles; done += task->pass_tiles)
      run_pass<is_general>(chain, *task, ring, done, warp, task == tasks, load);
    if (task->tiles == 0) skip(*task, task == tasks);
    if (task + 1 < tasks + chain.count) sync_consumers();
  }
}

}  // namespace

void enqueue_chain(const Chain& chain, size_t shared_bytes, Run& run) {
  const LaunchShape shape{.blocks = dim3(run.device.sm_count()),
                          .threads = consumer_threads + 32 * Ring::producer_warps,
                          .shared_bytes = shared_bytes,
                          .co_resident = !chain.polled.empty()};
  const bool is_general = std::ranges::any_of(chain.matmuls, [](const ChainedMatmul& matmul) {
    const auto has_rare_codes = [](const TileAssignment& segment) { return is_rare(segment.matrix.codes); };
    return matmul.sums_experts || matmul.row_gates != nullptr || std::ranges::any_of(matmul.segments, has_rare_codes);
  });
  run.launch(is_general ? chained_gemv<true> : chained_gemv<false>, shape, chain);
}

}  // namespace silt::cuda
