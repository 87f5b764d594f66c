// The links of a chain in one kernel, with a block for each processor. While a block's feeders fetch the weights, its
// workers take the links in turn: they receive and stage the input, share out the units, and send the outs.
#include "backend/cuda/chain/inputs.cuh"
#include "backend/cuda/chain/outputs.cuh"
#include "backend/cuda/chain/producer.cuh"
#include "backend/cuda/matmul/direct_block.cuh"

namespace silt::cuda {
namespace {

constexpr int warps = chain_warps;
static_assert(warps <= Ring::max_takers && max_links < warps);

// What a lane needs in order to multiply the units of a pass.
struct Multiplying {
  const uint4* halves;
  SumPlaces places;
  Divisor chunks;
  int unit_sums;
  uint32_t units;  // of a weave

  __device__ Multiplying(const Task& task, int tiles, uint32_t lane)
      : halves(task.operand().halves + min(lane / 4, task.rows.value - 1) * row_stride(task.chunks.value) +
               lane % 4 * quarter_stride),
        places(task.sums(0), task.rows.value, lane),
        chunks(task.chunks),
        unit_sums(task.rows.value * tile_rows),
        units(task.weave_units(tiles)) {}

  // Takes every so many of a weave's units, from `unit` on. The pass has had `earlier` units before the weave.
  template <Codes codes>
  __device__ __forceinline__ void multiply_units(const Matrix& matrix, const Ring& ring, int first_load, uint32_t unit,
                                                 int earlier) const {
    constexpr uint32_t each = load_units(codes);
    do {
      const uint32_t load = first_load + unit / each;
      const uint4* operand = halves + chunks.remainder(unit) * chunk_stride;
      float parts[4] = {};
      multiply_unit<codes>(parts, matrix, ring.take(load) + unit % each * matrix.unit_bytes, operand, 1);
      places.store(parts, (earlier + unit) * unit_sums);
      ring.give_back(load);
      unit += warps;
    } while (unit < units);
  }
};

// By the warp for that row, once the input is staged.
__device__ __forceinline__ void end_staging(const Task& task, int row, bool first_link) {
  const float factor = norm_factor(task.input, task.operand().squares, row);
  if (lane_index() == 0) task.row_factors()[row] = factor;
  if (row > 0) return;
  if (first_link) release_next_kernel();
  if (lane_index() == 0) task.arrive(Arrival::staged);
  if (task.out != nullptr) task.await_all(Arrival::staged);
}

// A lone warp takes about five cycles for an instruction. So all that can be is worked out while others keep the
// processor busy, or the input is still on its way. `load` counts the ring's loads.
__device__ __forceinline__ void run_pass(const Chain& chain, const Task& task, const Ring& ring, int done, int warp,
                                         bool first_link, int& load) {
  const auto tiles = [&] { return min(task.pass_tiles, task.tiles - done); };
  const int outs = tiles() * task.rows.value;
  const int row = max_chained_rows - 1 - warp;
  const bool ends_staging = done == 0 && row >= 0 && row < task.rows.value;
  const Multiplying multiplying(task, tiles(), fresh_lane_index());
  Weave weave = task.weaves[0];
  const int first_out = (warps - 1 - warp) * task.teams + task.team;  // the last warps have the fewest chunks and units
  int index = first_out < outs ? first_out : -1;
  const bool has_second = task.weave_count() == 2;
  if (done == 0) stage(chain, task, warp, first_link);
  sync_workers();

  Out out{};
  if (index >= 0) out.prepare(task, done, tiles(), index);
  if (threadIdx.x == 0 && done == 0) ring.toggle_taking();
  if (ends_staging) end_staging(task, row, first_link);
  for (int earlier = 0;; earlier += multiplying.units) {
    if (const uint32_t first = static_cast<uint32_t>(warp - earlier) % warps; first < multiplying.units) {
      with_layout(weave.matrix, [&](auto codes, const Matrix& matrix) {
        multiplying.multiply_units<codes.value>(matrix, ring, load, first, earlier);
      });
    }
    load += weave.load_units.quotient(multiplying.units - 1) + 1;
    if (!has_second || earlier > 0) break;
    weave = task.weaves[1];
  }
  const int teams = task.teams;
  sync_workers();

  if (threadIdx.x == 0 && done + task.pass_tiles >= task.tiles) ring.toggle_taking();
  if (teams > 1) send_team_sums(task, done, tiles() * task.rows.value);
  while (index >= 0) {
    out.send(chain, task, done, index);
    index += warps * teams;
    if (index >= tiles() * task.rows.value) break;
    out.prepare(task, done, tiles(), index);
  }
}

__device__ __forceinline__ void skip(const Task& task, bool first_link) {
  if (threadIdx.x > 0) return;
  if (first_link) {
    await_inputs();
    release_next_kernel();
  }
  task.arrive(Arrival::begun);
  task.arrive(Arrival::staged);
}

__device__ void prefetch_scales(const Link& link) {
  const float* scale = link.write.y != nullptr ? link.write.scale : link.input.norm_scale;
  if (scale != nullptr) warp_prefetch(scale, link.input.columns * sizeof(float));
}

// A spill would cost several percent: the L1 cache that the ring leaves is too small to keep it.
__global__ void __maxnreg__(96) chain_products(const __grid_constant__ Chain chain) {
  __shared__ __align__(16) std::byte task_memory[(max_links + 1) * sizeof(Task)];
  auto* tasks = shared_at<Task>(settled(shared_address(task_memory)));
  const Ring ring(chain.slots);
  const int warp = uniform_warp_index();
  if (warp < warps) ring.prepare<warps>(warp);
  if (warp <= chain.count) {
    if (lane_index() == 0) tasks[warp].describe(chain.links[warp]);
    if (blockIdx.x == warp) prefetch_scales(chain.links[warp]);
  }
  __syncthreads();
  if (warp >= warps) return feed(chain, tasks, ring, warp - warps);

  int load = 0;
  for (const Task* task = tasks; task < tasks + chain.count; ++task) {
    for (int done = 0; done < task->tiles; done += task->pass_tiles)
      run_pass(chain, *task, ring, done, warp, task == tasks, load);
    if (task->tiles == 0) skip(*task, task == tasks);
    if (task + 1 < tasks + chain.count) sync_workers();
  }
}

}  // namespace

void enqueue_chain(const Chain& chain, size_t shared_bytes, Run& run) {
  const LaunchShape shape{.blocks = dim3(run.device.processors()),
                          .threads = chain_threads + 32 * Ring::feeders,
                          .shared_bytes = shared_bytes,
                          .all_at_once = !chain.mail.empty()};
  run.launch(chain_products, shape, chain);
}

}  // namespace silt::cuda
