// The steps of a chain in one kernel, with a block for each processor. A block's feeders stream its tiles of all the
// products through a ring, and never wait for an input. Its workers take the steps in turn: they wait for all blocks to
// end the last one, stage the input, share out the units, and write the outs.
#include "backend/cuda/operand.cuh"
#include "backend/cuda/ring.cuh"
#include "backend/cuda/stream_write.cuh"
#include "backend/cuda/unit.cuh"

namespace silt::cuda {
namespace {

constexpr int warps = 16;  // the workers, besides the ring's feeders
constexpr int threads = 32 * warps;
constexpr int most_rows = 8;
constexpr int least_pass_units = 3 * warps;
constexpr int ahead_bytes = 64 * 1024;          // of the next chain, which a block calls into the L2 cache
constexpr int spared_shared_bytes = 16 * 1024;  // for the kernels before and after, which overlap with this one
static_assert(warps <= Ring::most_takers && most_chained < warps && threads == stream_threads);

// What is the same for all blocks that work on a product. They take their tiles in passes of as many as there is room
// for the sums of.
struct Plan {
  Input input;
  const float* residual;
  const float* streams;  // if given, the product is a StreamRead's, and the outs gate these
  int matrices;          // that a block takes the same tiles of: a GLU's two, or the part of one for each stream
  int split_chunks;
  int pass_tiles;
  Divisor rows;
  Divisor chunks;
  int operand_at;  // in the dynamic shared memory
  int factors_at;
  int sums_at;
};

// A segment, whose tiles are dealt to neighbouring blocks.
struct Deal : ProductSegment {
  int block_tiles;
  Divisor load_units;
};

struct Link {
  Plan plan;
  Deal segments[Product::most_segments];
  StreamWrite write;  // instead, if it has rows
};

struct Chain {
  Link links[most_chained + 1];  // the one after the last is only called into the cache
  int count;
  Divisor slots;
  uint32_t* arrivals;  // counts each block once for each step
};

// The operand in shared memory has its columns in order. These gaps, in loads, spread a warp's reads over the banks.
constexpr int quarter_stride = chunk_loads / 4 + 1;
constexpr int chunk_stride = 4 * quarter_stride;
__host__ __device__ int row_stride(int chunks) { return chunks * chunk_stride | 4; }

// A block's part of a product.
struct Task : Plan {
  Deal segments[2];
  int first_tile;
  int tiles;

  __device__ __forceinline__ void describe(const Link& link) {
    const int first = segment_of_block(link, blockIdx.x);
    const Deal& deal = link.segments[first];
    const int start = (blockIdx.x - deal.first_block) * deal.block_tiles;
    static_cast<Plan&>(*this) = link.plan;
    segments[0] = deal;
    segments[1] = link.segments[1];
    first_tile = start;
    tiles = max(0, min(deal.block_tiles, deal.matrix.tiles() - start));
  }

  __device__ const Deal& segment(int matrix) const { return segments[streams == nullptr ? matrix : 0]; }

  __device__ const std::byte* start(int matrix, int tile) const {
    const Matrix& own = segment(matrix).matrix;
    return own.unit((streams == nullptr ? 0 : matrix * own.tiles()) + first_tile + tile, 0);
  }

  __device__ Operand operand() const {
    auto* factors = reinterpret_cast<float*>(dynamic_shared<std::byte>() + factors_at);
    return {reinterpret_cast<uint4*>(dynamic_shared<std::byte>() + operand_at), factors,
            factors + rows.value * chunks.value};
  }

  // [row, tile_rows] for each unit of a pass, those of the first matrix first.
  __device__ float* sums(int unit) const {
    return reinterpret_cast<float*>(dynamic_shared<std::byte>() + sums_at) + unit * rows.value * tile_rows;
  }
};

__device__ void sync_workers() { sync_first_threads<threads>(); }

// In the order of multiply_units(). The feeders take the loads in turn.
__device__ __forceinline__ void stream_weights(const Chain& chain, const Task* tasks, const Ring& ring, int feeder) {
  int first_load = 0;
  int load = feeder;
  for (const Task* task = tasks; task < tasks + chain.count; ++task) {
    for (int done = 0; done < task->tiles; done += task->pass_tiles) {
      const int units = min(task->pass_tiles, task->tiles - done) * task->chunks.value;
      for (int index = 0; index < task->matrices; ++index) {
        const std::byte* from = task->start(index, done);
        const int unit_bytes = task->segment(index).matrix.unit_bytes;
        const Divisor each = task->segment(index).load_units;
#pragma unroll 1
        for (int unit = (load - first_load) * each.value; unit < units;
             unit += Ring::feeders * each.value, load += Ring::feeders) {
          ring.fill(load, from + unit * unit_bytes, min(each.value, units - unit), unit_bytes);
        }
        first_load += each.quotient(units - 1) + 1;
      }
    }
  }
  await_copies();
  if (load != first_load + Ring::feeders - 1) return;
  if (first_load > 1) ring.take(first_load - 2);  // not much earlier, as it would hold up this chain's loads
  const Task& next = tasks[chain.count];
  for (int index = 0; index < next.matrices; ++index) {
    const Matrix& matrix = next.segment(index).matrix;
    warp_prefetch(next.start(index, 0),
                  min(next.tiles * matrix.chunks * matrix.unit_bytes, ahead_bytes / next.matrices));
  }
}

// Until what step `index` reads is written, and what it writes is free.
__device__ __forceinline__ void await_step(const Chain& chain, int index) {
  if (index == 0) {
    await_inputs();
    return release_next_kernel();
  }
  if (threadIdx.x == 0) {
    while (acquire(chain.arrivals) < index * gridDim.x) continue;
    if (index + 1 == chain.count) count_departure(chain.arrivals, chain.count * gridDim.x);
  }
  sync_workers();
}

enum class Preparing : uint8_t { plain, norm, silu };

// The chunks of all rows are dealt to the warps, which read several at once.
template <int batch, Preparing how>
__device__ __forceinline__ void stage_input(const Chain& chain, int step, const Task& task, int warp) {
  constexpr bool norm = how == Preparing::norm;
  const Input input = task.input;
  const Divisor chunks = task.chunks;
  const int count = task.tiles > 0 ? input.rows * chunks.value : 0;
  const auto column_of = [&](int index) { return chunks.remainder(index) * chunk_columns + 8 * lane_index(); };
  int first = warp;
  do {
    Eight x[batch];
    Eight scale[batch];
#pragma unroll
    for (int i = 0, index = first; i < batch; ++i, index += warps) {
      scale[i] = load_whole_eight(input.norm_scale, column_of(index), norm && index < count ? input.columns : 0);
    }
    if (first == warp) await_step(chain, step);
#pragma unroll
    for (int i = 0, index = first; i < batch; ++i, index += warps) {
      const float* row = input.x + chunks.quotient(index) * input.columns;
      x[i] = load_whole_eight(row, column_of(index), index < count ? input.columns : 0);
    }
    const Operand operand = task.operand();
#pragma unroll
    for (int i = 0, index = first; i < batch; ++i, index += warps) {
      if (index >= count) break;
      if (how == Preparing::silu) x[i] = {each(x[i].low, silu), each(x[i].high, silu)};
      uint4* place =
          operand.halves + chunks.quotient(index) * row_stride(chunks.value) + chunks.remainder(index) * chunk_stride;
      stage_chunk(operand, place + lane_index() + lane_index() / 8, index, x[i], norm, scale[i]);
    }
    first += batch * warps;
  } while (first < count);
}

// Takes every so many of one matrix's units of a pass, from `unit` on.
template <Codes codes>
__device__ __forceinline__ void multiply_units(const Task& task, int index, const Ring& ring, int first_load, int unit,
                                               int units) {
  const Matrix matrix = task.segment(index).matrix;
  const int rows = task.rows.value;
  const int lane = lane_index();
  const uint4* halves =
      task.operand().halves + min(lane / 4, rows - 1) * row_stride(task.chunks.value) + lane % 4 * quarter_stride;
  float* outs = task.sums(index * units) + 2 * (lane % 4) * tile_rows + lane / 4;
  for (; unit < units; unit += warps) {
    const int load = first_load + task.segment(index).load_units.quotient(unit);
    const uint4* operand = halves + task.chunks.remainder(unit) * chunk_stride;
    const int offset = task.segment(index).load_units.remainder(unit) * matrix.unit_bytes;
    DirectUnit<codes> reader;
    reader.open(matrix, ring.take(load) + offset);
    float sums[4] = {};
#pragma unroll
    for (int group = 0; group < unit_groups; ++group) {
      Pair weights[group_pairs];
      reader.decode(matrix, group, weights);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4 x = operand[2 * group + half];
        multiply_add(sums, weights + 8 * half, x.x, x.y);
        multiply_add(sums, weights + 8 * half + 4, x.z, x.w);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (2 * (lane % 4) + i % 2 < rows) outs[(unit * rows + i % 2) * tile_rows + i / 2 * 8] = sums[i];
    }
    ring.give_back(load);
  }
}

// A warp finishes a row of a tile. This is the column that add_sums() leaves with a lane, and with one other.
__device__ int finished_column() {
  const int lane = fresh_thread_index() & 31;
  return 4 * (lane % 4) + lane / 8;
}

// Four lanes take each split. The tile counts on through a pass's matrices.
__device__ __forceinline__ float add_sums(const Task& task, int tile, int row) {
  static_assert(most_splits == 8);
  const int lane = fresh_thread_index() & 31;
  const int chunks = task.chunks.value;
  const int stride = task.rows.value * tile_rows;
  const int begin = lane / 4 * task.split_chunks;
  const int length = min(task.split_chunks, chunks - begin);
  const float* sums = task.sums(tile * chunks + begin) + row * tile_rows + 4 * (lane % 4);
  const float* factors = task.operand().factors + row * chunks + begin;
  float4 sum{};
#pragma unroll 1
  for (int first = 0; first < length; first += 3) {
#pragma unroll
    for (int i = first; i < first + 3; ++i) {
      if (i < length) sum = add_scaled(sum, vector_at(sums + i * stride), factors[i]);
    }
  }
  const auto trade = [&](float low, float high, int bit) {
    return (lane & bit ? high : low) + __shfl_xor_sync(all_lanes, lane & bit ? low : high, bit);
  };
  const float half = trade(trade(sum.x, sum.z, 16), trade(sum.y, sum.w, 16), 8);
  return half + __shfl_xor_sync(all_lanes, half, 4);
}

// One of a pass's outs. The index counts rows of tiles.
struct Out {
  int tile;  // of the pass
  int row;
  int column;
  int at;
  bool present;

  __device__ Out(const Task& task, int done, int index)
      : tile(task.rows.quotient(index)),
        row(task.rows.remainder(index)),
        column((task.first_tile + done + tile) * tile_rows + finished_column()),
        at(row * task.segments[0].matrix.rows + column),
        present(done + tile < task.tiles && column < task.segments[0].matrix.rows && (lane_index() & 4) == 0) {}

  __device__ float residual(const Task& task) const {
    return present && task.residual != nullptr ? task.residual[at] : 0;
  }
};

// With the bits of the kernel that does a StreamRead by itself.
__device__ __forceinline__ void finish_read(const Task& task, int done, int tiles, int warp) {
  const ProductSegment& segment = task.segments[0];
  for (int index = warp; index < tiles * task.rows.value; index += warps) {
    const Out out(task, done, index);
    float own[most_streams];
#pragma unroll
    for (int stream = 0; stream < most_streams; ++stream) {
      const int at = (out.row * task.matrices + stream) * segment.matrix.rows + out.column;
      own[stream] = stream < task.matrices ? task.streams[at] : 0;
    }
    float sum = 0;
#pragma unroll 1
    for (int stream = 0; stream < task.matrices; ++stream) {
      sum = fmaf(sigmoid(add_sums(task, stream * tiles + out.tile, out.row) * segment.matrix.scale), own[0], sum);
#pragma unroll
      for (int later = 1; later < most_streams; ++later) own[later - 1] = own[later];
    }
    if (out.present) segment.out[out.at] = sum;
  }
}

// `residual` is that of the warp's first out.
__device__ __forceinline__ void finish_pass(const Task& task, int done, int tiles, int warp, float residual,
                                            const float* row_factors) {
  for (int index = warp; index < tiles * task.rows.value; index += warps) {
    const Out out(task, done, index);
    if (index > warp) residual = out.residual(task);
    const float first = add_sums(task, out.tile, out.row);
    const float second = task.matrices == 2 ? add_sums(task, tiles + out.tile, out.row) : 0;
    if (!out.present) continue;
    const float factor = row_factors[out.row];
    float value = scale_sum(first, task.segments[0], factor, out.column);
    if (task.matrices == 2) value = gate_product(value, scale_sum(second, task.segments[1], factor, out.column));
    task.segments[0].out[out.at] = __fadd_rn(value, residual);
  }
}

__device__ void prefetch_scales(const Link& link) {
  const Input& input = link.plan.input;
  if (input.norm_scale != nullptr) warp_prefetch(input.norm_scale, input.columns * sizeof(float));
  if (link.write.scale != nullptr)
    warp_prefetch(link.write.scale, link.write.streams * link.write.width * sizeof(float));
}

// The limit on registers leaves room for the blocks of the delta rule. Only with `streams` may steps be other than
// products.
template <bool streams>
__global__ void __maxnreg__(64) chain_products(const __grid_constant__ Chain chain) {
  __shared__ Ring::Barriers barriers;
  __shared__ __align__(8) std::byte task_memory[(most_chained + 1) * sizeof(Task)];
  __shared__ float row_factors[most_rows];
  auto* tasks = reinterpret_cast<Task*>(task_memory);
  const int warp = uniform_warp_index();
  if (warp < warps) Ring::prepare<warps>(barriers, warp);
  if (warp <= chain.count) {
    if (lane_index() == 0) tasks[warp].describe(chain.links[warp]);
    if (blockIdx.x == warp) prefetch_scales(chain.links[warp]);
  }
  __syncthreads();
  const Ring ring(barriers, chain.slots);
  if (warp >= warps) return stream_weights(chain, tasks, ring, warp - warps);

  int load = 0;
  for (int step = 0; step < chain.count; ++step) {
    const Task& task = tasks[step];
    if (streams && task.matrices == 0) {
      const StreamWrite& write = chain.links[step].write;
      await_step(chain, step);
      for (int slot = blockIdx.x; slot < write.rows * write.streams; slot += gridDim.x) write_stream(write, slot);
    } else if (task.input.norm_scale != nullptr) {
      stage_input<2, Preparing::norm>(chain, step, task, warp);
    } else if (streams && task.streams != nullptr) {
      stage_input<1, Preparing::silu>(chain, step, task, warp);
    } else {
      stage_input<5, Preparing::plain>(chain, step, task, warp);
    }
    for (int done = 0; done < task.tiles; done += task.pass_tiles) {
      const float residual = Out(task, done, warp).residual(task);
      sync_workers();
      if (const int row = warps - 1 - warp; done == 0 && row < task.rows.value) {
        const float factor = norm_factor(task.input, task.operand().squares, row);
        if (lane_index() == 0) row_factors[row] = factor;
      }
      const int tiles = min(task.pass_tiles, task.tiles - done);
      const int units = tiles * task.chunks.value;
      for (int index = 0; index < task.matrices; ++index) {
        const int first = static_cast<uint32_t>(warp - index * units) % warps;
        with_codes(task.segment(index).matrix.codes,
                   [&](auto codes) { multiply_units<codes.value>(task, index, ring, load, first, units); });
        load += task.segment(index).load_units.quotient(units - 1) + 1;
      }
      sync_workers();
      if (streams && task.streams != nullptr) {
        finish_read(task, done, tiles, warp);
      } else {
        finish_pass(task, done, tiles, warp, residual, row_factors);
      }
    }
    if (step + 1 == chain.count) break;
    sync_workers();
    if (threadIdx.x == 0) count_arrival(chain.arrivals);
  }
}

int halves_bytes(const Input& input) {
  return input.rows * row_stride(input.chunks()) * static_cast<int>(sizeof(uint4));
}

int operand_bytes(const Input& input) {
  return halves_bytes(input) + round_up(2 * input.rows * input.chunks() * static_cast<int>(sizeof(float)), 16);
}

// Of one tile of each matrix.
int sum_bytes(const Plan& plan) {
  return plan.matrices * plan.input.chunks() * plan.input.rows * tile_rows * static_cast<int>(sizeof(float));
}

// Gives each next block to the segment whose blocks have the most bytes.
void deal_blocks(std::span<Deal> deals, int blocks) {
  const auto tiles = [](const Deal& deal) { return ceil_div(deal.matrix.tiles(), deal.blocks); };
  const auto burden = [&](const Deal& deal) { return tiles(deal) == 1 ? 0 : tiles(deal) * deal.matrix.unit_bytes; };
  for (Deal& deal : deals) deal.blocks = 1;
  for (int dealt = static_cast<int>(deals.size()); dealt < blocks; ++dealt)
    ++std::ranges::max_element(deals, {}, burden)->blocks;
  int first = 0;
  for (Deal& deal : deals) {
    deal.block_tiles = tiles(deal);
    deal.first_block = first;
    first += deal.blocks;
  }
}

Link link_of(const Product& product) {
  Link link{{.input = product.input,
             .residual = product.residual,
             .matrices = product.glu ? 2 : 1,
             .split_chunks = product.split_chunks}};
  for (int index = 0; index < product.count; ++index) link.segments[index] = {product.segments[index]};
  return link;
}

Link link_of(const StreamRead& read) {
  Link link{{.input = read.low, .streams = read.x, .matrices = read.streams, .split_chunks = read.low.chunks()}};
  link.segments[0] = {{.matrix = read.matrix, .out = read.out}};
  link.segments[0].matrix.rows = read.width;
  return link;
}

Link link_of(const StreamWrite& write) { return {.plan = {.input = {.rows = write.rows}}, .write = write}; }

Link link_of(const ChainStep& step) {
  return std::visit([](const auto& own) { return link_of(own); }, step);
}

// The operand and the sums lie in the shared memory from `start` to `end`.
void lay_out(Link& link, int blocks, int start, int end) {
  Plan& plan = link.plan;
  if (plan.matrices == 0) return;
  plan.rows = Divisor(plan.input.rows);
  plan.chunks = Divisor(plan.input.chunks());
  plan.operand_at = start;
  plan.factors_at = start + halves_bytes(plan.input);
  plan.sums_at = start + operand_bytes(plan.input);
  plan.pass_tiles = (end - plan.sums_at) / sum_bytes(plan);
  size_t count = 0;
  for (Deal& deal : link.segments) {
    if (deal.matrix.rows == 0) break;
    deal.load_units = Divisor(Ring::load_units(deal.matrix));
    ++count;
  }
  deal_blocks(std::span(link.segments, plan.matrices > 1 ? 1 : count), blocks);
}

int room_of(const Device& device) {
  return device.most_shared_bytes() - (device.runs_sm_90_code() ? spared_shared_bytes : 0);
}

// With room for the sums of enough units that a pass keeps the warps busy for a while.
int wanted_work_bytes(const Plan& plan) {
  if (plan.matrices == 0) return 0;
  return operand_bytes(plan.input) + ceil_div(least_pass_units, plan.matrices * plan.input.chunks()) * sum_bytes(plan);
}

}  // namespace

bool can_chain(const ChainStep& step, const Device& device) {
  const Plan plan = link_of(step).plan;
  return plan.input.rows > 0 && plan.input.rows <= most_rows && wanted_work_bytes(plan) <= room_of(device) / 2;
}

void enqueue_chain(std::span<const ChainStep> steps, const Product& next, Run& run) {
  const int blocks = run.device.processors();
  const int room = room_of(run.device);
  Chain chain{.count = static_cast<int>(steps.size()), .arrivals = run.counters.take<uint32_t>(1)};
  int work_bytes = 0;
  for (int index = 0; index < chain.count; ++index) {
    chain.links[index] = link_of(steps[index]);
    work_bytes = std::max(work_bytes, wanted_work_bytes(chain.links[index].plan));
  }
  if (next.count > 0) chain.links[chain.count] = link_of(next);
  chain.slots = Divisor(std::min(Ring::most_slots, (room - work_bytes) / Ring::slot_bytes));
  for (Link& link : chain.links) lay_out(link, blocks, chain.slots.value * Ring::slot_bytes, room);
  const bool streams =
      !std::ranges::all_of(steps, [](const ChainStep& step) { return std::holds_alternative<Product>(step); });
  run.launch(streams ? chain_products<true> : chain_products<false>,
             {.blocks = dim3(blocks),
              .threads = threads + 32 * Ring::feeders,
              .shared_bytes = static_cast<size_t>(room),
              .all_at_once = chain.count > 1},
             chain);
}

}  // namespace silt::cuda
