// The mixture of experts. For a few rows two kernels do all, and each visit reads its own weights. For more, the visits
// are grouped by expert on the device.
#include "backend/cuda/ops/experts.cuh"

namespace silt::cuda {
namespace {

constexpr int max_ungrouped_rows = 16;
constexpr int few_threads = 512;
constexpr int few_warps = few_threads / 32;
constexpr int threads = 128;
constexpr int warps = threads / 32;
constexpr int warp_tiles = 2;
constexpr int block_features = warps * warp_tiles * tile_rows;
constexpr int octets = VisitTile::max_visits / 8;
constexpr int stage_loads = VisitTile::max_visits * chunk_loads;

// By a warp. Lane s gets the expert of slot s, for the first `slots`.
template <int each>
__device__ __forceinline__ int choose_among(const float* logits, int count, int slots) {
  uint32_t keys[each];  // ordered as the logits are; 0 once taken
#pragma unroll
  for (int i = 0; i < each; ++i) {
    const int expert = 32 * i + lane_index();
    const uint32_t bits = __float_as_uint(logits[min(expert, count - 1)]);
    keys[i] = expert < count ? max(bits >> 31 != 0 ? ~bits : bits | 0x80000000U, 1U) : 0;
  }
  int choice = 0;
  for (int slot = 0; slot < slots; ++slot) {
    uint32_t best = 0;
#pragma unroll
    for (const uint32_t key : keys) best = max(best, key);
    best = __reduce_max_sync(all_lanes, best);
    int expert = Experts::max_experts;
#pragma unroll
    for (int i = each - 1; i >= 0; --i) expert = keys[i] == best ? 32 * i + lane_index() : expert;
    expert = __reduce_min_sync(all_lanes, expert);
#pragma unroll
    for (int i = 0; i < each; ++i) keys[i] = expert == 32 * i + lane_index() ? 0 : keys[i];
    if (lane_index() == slot) choice = expert;
  }
  return choice;
}

__device__ __forceinline__ int choose(const Mixing& op, int row, int slots) {
  if (op.count <= 256) return choose_among<8>(op.logits_of(row), op.count, slots);
  return choose_among<Experts::max_experts / 32>(op.logits_of(row), op.count, slots);
}

__device__ void record(const Mixing& op, int row, int choice) {
  const float weight = op.probability(row, choice, op.softmax(row, choice));
  if (lane_index() >= op.used) return;
  op.choices[row * op.used + lane_index()] = static_cast<float>(choice);
  op.weights[row * op.used + lane_index()] = weight;
}

// By a warp, into an operand whose groups are single rows.
__device__ void stage_input(const Input& input, int row, int chunk, const Operand& operand, int operand_row) {
  const int column = chunk * chunk_columns + 8 * lane_index();
  const bool norm = input.norm_scale != nullptr;
  stage_grouped(operand, operand_row, chunk, input.chunks(),
                load_whole_eight(input.x + int64_t{row} * input.columns, column, input.columns), norm,
                norm ? load_whole_eight(input.norm_scale, column, input.columns) : Eight{});
}

__device__ float activate(float gate, float up, float factor) {
  return gate_product(__fmul_rn(gate, factor), __fmul_rn(up, factor));
}

// Blocks are [tile of the hidden features, slot, row]. Each routes its row, and fetches its share of the down matrix.
// One more block of each slot does no product, and that of the first records the route.
__global__ void __launch_bounds__(few_threads, 2) fire_visits(const __grid_constant__ Mixing op, float* hidden) {
  __shared__ int chosen;
  begin_kernel();
  const int row = blockIdx.z;
  const int slot = blockIdx.y;
  const int tiles = gridDim.x - 1;
  const int tile = blockIdx.x;
  const int chunks = op.input.chunks();
  const bool records = tile == tiles;
  if (records && (slot > 0 || warp_index() > 0)) return;
  const SharedOperand operand(1, chunks);
  if (warp_index() == 0) {
    const int choice = choose(op, row, records ? op.used : slot + 1);
    if (records) return record(op, row, choice);
    if (lane_index() == slot) chosen = choice;
  } else {
    for (int chunk = warp_index() - 1; chunk < chunks; chunk += few_warps - 1)
      stage_input(op.input, row, chunk, operand, 0);
  }
  __syncthreads();
  const int down_units = op.down.rows / tile_rows * op.down.all.chunks;
  for (int unit = tile + warp_index() * tiles; unit < down_units; unit += few_warps * tiles) {
    prefetch_units(op.down.all, op.down.tile(chosen, 0), unit, 1);
  }
  for (int unit = warp_index(); unit < 2 * chunks; unit += few_warps) {
    const ExpertMatrix& matrix = op.gate_and_up[unit / chunks];
    multiply_unit(matrix.all, matrix.tile(chosen, tile), unit % chunks, operand.chunk(unit % chunks), 1,
                  operand.sums + unit * tile_rows);
  }
  __syncthreads();
  if (warp_index() > 0) return;
  const int part = lane_index() / tile_rows;
  const float sum =
      __fmul_rn(operand.total(part * chunks, 0, chunks, 0, lane_index() % tile_rows), op.gate_and_up[part].all.scale);
  const float value =
      activate(sum, __shfl_down_sync(all_lanes, sum, tile_rows), norm_factor(op.input, operand.squares, 0));
  if (part == 0) hidden[(row * op.used + slot) * op.hidden() + tile * tile_rows + lane_index()] = value;
}

// Blocks are [tile of the out's columns, row].
__global__ void __launch_bounds__(few_threads, 2)
    mix_visits(const __grid_constant__ Mixing op, const float* hidden, const float* residual, float* out) {
  begin_kernel();
  const int first_visit = blockIdx.y * op.used;
  const int chunks = op.down.all.chunks;
  const int at = blockIdx.y * op.down.rows + blockIdx.x * tile_rows + threadIdx.x % tile_rows;
  float total = residual != nullptr ? residual[at] : 0;
  const float weight = op.weights[first_visit + min(lane_index(), op.used - 1)];
  const SharedOperand operand(1, op.used * chunks);
  for (int unit = warp_index(); unit < op.used * chunks; unit += few_warps) {
    const int visit = first_visit + unit / chunks;
    const auto expert = static_cast<int>(op.choices[visit]);
    const Eight x =
        load_whole_eight(hidden + visit * op.hidden(), unit % chunks * chunk_columns + 8 * lane_index(), op.hidden());
    stage_grouped(operand, 0, unit, op.used * chunks, x);
    __syncwarp();
    multiply_unit(op.down.all, op.down.tile(expert, blockIdx.x), unit % chunks, operand.chunk(unit), 1,
                  operand.sums + unit * tile_rows);
  }
  __syncthreads();
  if (warp_index() > 0) return;
#pragma unroll 4
  for (int slot = 0; slot < op.used; ++slot) {
    const float sum = operand.total(slot * chunks, slot * chunks, chunks, 0, lane_index() % tile_rows);
    total = fmaf(__fmul_rn(sum, op.down.all.scale), __shfl_sync(all_lanes, weight, slot), total);
  }
  if (lane_index() < tile_rows) out[at] = total;
}

// A block takes a row.
__global__ void __launch_bounds__(threads)
    route_and_stage(const __grid_constant__ Mixing op, bool chooses, Operand operand) {
  begin_kernel();
  const int row = blockIdx.x;
  if (warp_index() == 0) {
    record(op, row,
           chooses ? choose(op, row, op.used)
                   : static_cast<int>(op.choices[row * op.used + min(lane_index(), op.used - 1)]));
  }
  for (int chunk = warp_index(); chunk < op.input.chunks(); chunk += warps)
    stage_input(op.input, row, chunk, operand, row);
}

// One block, with a thread for each expert. The order of an expert's visits is arbitrary, and has no effect.
__global__ void __launch_bounds__(Experts::max_experts)
    group_visits(const float* choices, int visits, Grouping grouping) {
  __shared__ int places[Experts::max_experts];
  __shared__ int2 of_warp[32];
  begin_kernel();
  places[threadIdx.x] = 0;
  for (int tile = threadIdx.x; tile < grouping.tile_count; tile += blockDim.x) grouping.tiles[tile] = {};
  __syncthreads();
#pragma unroll 8
  for (int visit = threadIdx.x; visit < visits; visit += blockDim.x)
    atomicAdd(places + static_cast<int>(choices[visit]), 1);
  __syncthreads();
  const int own = places[threadIdx.x];
  const int own_tiles = ceil_div(own, VisitTile::max_visits);
  int2 end{own, own_tiles};
  for (int distance = 1; distance < 32; distance *= 2) {
    const int2 before{__shfl_up_sync(all_lanes, end.x, distance), __shfl_up_sync(all_lanes, end.y, distance)};
    if (lane_index() >= distance) end = {end.x + before.x, end.y + before.y};
  }
  if (lane_index() == 31) of_warp[warp_index()] = end;
  __syncthreads();
  for (int warp = 0; warp < warp_index(); ++warp) end = {end.x + of_warp[warp].x, end.y + of_warp[warp].y};
  places[threadIdx.x] = end.x - own;
  for (int done = 0, tile = end.y - own_tiles; done < own; done += VisitTile::max_visits, ++tile) {
    grouping.tiles[tile] = {static_cast<int>(threadIdx.x), end.x - own + done, min(VisitTile::max_visits, own - done)};
  }
  __syncthreads();
#pragma unroll 8
  for (int visit = threadIdx.x; visit < visits; visit += blockDim.x) {
    grouping.visits[atomicAdd(places + static_cast<int>(choices[visit]), 1)] = visit;
  }
}

struct GroupedProduct {
  ExpertMatrix matrices[2];
  int count;
  Grouping grouping;
  Operand operand;  // in groups of one row
  int row_visits;   // how many visits share a row of it
  float* sums;      // [visit, matrix, its rows]
};

// The tile's rows of the operand are gathered a chunk ahead. Places past its last visit repeat that one.
template <Codes codes>
__device__ __forceinline__ void multiply_tile(const GroupedProduct& product, const ExpertMatrix& matrix, VisitTile tile,
                                              int first_feature, float* sums_out) {
  const int lane = lane_index();
  const int chunks = matrix.all.chunks;
  const auto visit_at = [&](int place) { return product.grouping.visits[tile.first + min(place, tile.visits - 1)]; };
  const auto stage = [&](int chunk) { return dynamic_shared<uint4>() + chunk % 2 * stage_loads; };
  const uint4* gathered = product.operand.halves +
                          int64_t{visit_at(threadIdx.x / 4) / product.row_visits} * chunks * chunk_loads +
                          threadIdx.x % 4;
  const auto gather = [&](int chunk) {
#pragma unroll
    for (int load = 0; load < 8; ++load)
      start_copy(stage(chunk) + load * threads + threadIdx.x, gathered + chunk * chunk_loads + 4 * load);
  };
  const int visit = visit_at(lane);
  const float* factors = product.operand.factors + int64_t{visit / product.row_visits} * chunks;
  const int first_tile = matrix.tile(tile.expert, min(first_feature, matrix.rows - warp_tiles * tile_rows) / tile_rows);
  gather(0);
  prefetch_units(matrix.all, first_tile, 0, warp_tiles * chunks);

  float totals[warp_tiles][octets][4] = {};
  for (int chunk = 0; chunk < chunks; ++chunk) {
    DirectUnit<codes> units[warp_tiles];
#pragma unroll
    for (int t = 0; t < warp_tiles; ++t) units[t].open(matrix.all, matrix.all.unit(first_tile + t, chunk));
    const float factor = factors[chunk];
    await_copies();
    __syncthreads();
    if (chunk + 1 < chunks) gather(chunk + 1);
    float sums[warp_tiles][octets][4] = {};
#pragma unroll
    for (int group = 0; group < unit_groups; ++group) {
      Pair weights[warp_tiles][group_pairs];
#pragma unroll
      for (int t = 0; t < warp_tiles; ++t) units[t].decode(matrix.all, group, weights[t]);
#pragma unroll
      for (int i = 0; i < 2 * octets; ++i) {
        const uint4 x = stage(chunk)[(2 * group * octets + i) * 32 + lane];
#pragma unroll
        for (int t = 0; t < warp_tiles; ++t) {
          multiply_add(sums[t][i % octets], weights[t] + i / octets * 8, x.x, x.y);
          multiply_add(sums[t][i % octets], weights[t] + i / octets * 8 + 4, x.z, x.w);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * octets; ++i) {
      const float own = __shfl_sync(all_lanes, factor, i / 2 * 8 + 2 * (lane % 4) + i % 2);
#pragma unroll
      for (int j = 0; j < 2 * warp_tiles; ++j) {
        float& total = totals[j / 2][i / 2][j % 2 * 2 + i % 2];
        total = fmaf(sums[j / 2][i / 2][j % 2 * 2 + i % 2], own, total);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 2 * octets; ++i) {
    const int place = i / 2 * 8 + 2 * (lane % 4) + i % 2;
    float* out = sums_out + int64_t{__shfl_sync(all_lanes, visit, place)} * product.count * matrix.rows +
                 first_feature + lane / 4;
    if (place >= tile.visits || first_feature >= matrix.rows) continue;
#pragma unroll
    for (int j = 0; j < 2 * warp_tiles; ++j)
      out[8 * j] = __fmul_rn(totals[j / 2][i / 2][j % 2 * 2 + i % 2], matrix.all.scale);
  }
}

// Blocks run through the features of each matrix, and then through the tiles of visits.
__global__ void __launch_bounds__(threads, 3) multiply_grouped(const __grid_constant__ GroupedProduct product) {
  begin_kernel();
  const int parts = ceil_div(product.matrices[0].rows, block_features);
  const VisitTile tile = product.grouping.tiles[blockIdx.x / (parts * product.count)];
  if (tile.visits == 0) return;
  const int index = blockIdx.x / parts % product.count;
  const ExpertMatrix& matrix = product.matrices[index];
  const int first_feature = blockIdx.x % parts * block_features + warp_index() * warp_tiles * tile_rows;
  with_codes(matrix.all.codes, [&](auto codes) {
    multiply_tile<codes.value>(product, matrix, tile, first_feature, product.sums + index * matrix.rows);
  });
}

// A warp takes a visit.
__global__ void __launch_bounds__(threads)
    activate_and_stage(const __grid_constant__ Mixing op, Fired fired, Operand operand) {
  begin_kernel();
  const int visit = blockIdx.x * warps + warp_index();
  if (visit >= op.visits()) return;
  const float factor = norm_factor(op.input, fired.squares, visit / op.used);
  const float* gates = fired.sums + int64_t{visit} * 2 * op.hidden();
  for (int chunk = 0; chunk < op.down.all.chunks; ++chunk) {
    Eight x = load_whole_eight(gates, chunk * chunk_columns + 8 * lane_index(), op.hidden());
    Eight up = load_whole_eight(gates + op.hidden(), chunk * chunk_columns + 8 * lane_index(), op.hidden());
#pragma unroll
    for (int i = 0; i < 8; ++i) x[i] = activate(x[i], up[i], factor);
    stage_grouped(operand, visit, chunk, op.down.all.chunks, x);
  }
}

// Blocks are [row, columns].
__global__ void __launch_bounds__(threads) add_weighted(const float* by_visit, const float* weights, int used,
                                                        int64_t width, const float* residual, float* out) {
  begin_kernel();
  const int column = 4 * (blockIdx.y * threads + threadIdx.x);
  if (column >= width) return;
  float4 total = residual != nullptr ? vector_at(residual + blockIdx.x * width + column) : float4{};
#pragma unroll 8
  for (int visit = blockIdx.x * used; visit < static_cast<int>(blockIdx.x + 1) * used; ++visit) {
    total = add_scaled(total, vector_at(by_visit + visit * width + column), weights[visit]);
  }
  vector_at(out + blockIdx.x * width + column) = total;
}

Operand take_rows(int64_t rows, int chunks, Run& run) {
  return {run.scratch.take<uint4>(rows * chunks * chunk_loads), run.scratch.take<float>(rows * chunks),
          run.scratch.take<float>(rows * chunks), 1};
}

void enqueue_product(const GroupedProduct& product, Run& run) {
  const int parts = product.count * ceil_div(product.matrices[0].rows, block_features);
  run.launch(multiply_grouped, {dim3(parts * product.grouping.tile_count), threads, 2 * stage_loads * sizeof(uint4)},
             product);
}

}  // namespace

Mixing describe_mixing(const Experts& op, Run& run) {
  const Norm norm = op.norm.value_or(Norm{});
  const int width = run.width(op.x);
  const int step = op.gate_row(1) / tile_rows;
  return {.input = {run.at(op.x), floats_of(norm.scale), norm.epsilon, run.rows(op.x), width},
          .logits = run.at(op.logits),
          .choices = run.at(op.choices),
          .weights = run.scratch.take<float>(int64_t{run.rows(op.x)} * op.used),
          .gate_and_up = {{matrix_of(op.gate), 0, step, op.hidden()},
                          {matrix_of(op.up), op.up_row(0) / tile_rows, step, op.hidden()}},
          .down = {matrix_of(op.down), 0, width / tile_rows, width},
          .count = run.width(op.logits),
          .used = op.used,
          .normalized = op.normalized};
}

Fired fire_grouped(const Mixing& op, bool choose, Run& run) {
  const int tiles = std::min(op.visits(), op.visits() / VisitTile::max_visits + op.count);
  const Operand operand = take_rows(op.input.rows, op.input.chunks(), run);
  const Fired fired{{run.scratch.take<int>(op.visits()), run.scratch.take<VisitTile>(tiles), tiles},
                    run.scratch.take<float>(int64_t{op.visits()} * 2 * op.hidden()),
                    operand.squares};
  run.launch(route_and_stage, {dim3(op.input.rows), threads}, op, choose, operand);
  run.launch(group_visits, {dim3(1), Experts::max_experts}, op.choices, op.visits(), fired.grouping);
  enqueue_product({{op.gate_and_up[0], op.gate_and_up[1]}, 2, fired.grouping, operand, op.used, fired.sums}, run);
  return fired;
}

void add_visits(const Mixing& op, const float* by_visit, const float* residual, float* out, Run& run) {
  run.launch(add_weighted, {dim3(op.input.rows, ceil_div(op.input.columns, 4 * threads)), threads}, by_visit,
             op.weights, op.used, op.input.columns, residual, out);
}

void enqueue(const Experts& experts, Run& run) {
  const Mixing op = describe_mixing(experts, run);
  const int rows = op.input.rows;
  const int down_chunks = op.down.all.chunks;
  const size_t fire_bytes = SharedOperand::bytes(1, op.input.chunks(), 2 * op.input.chunks());
  const size_t mix_bytes = SharedOperand::bytes(1, op.used * down_chunks, op.used * down_chunks);
  if (rows <= max_ungrouped_rows && std::max(fire_bytes, mix_bytes) <= portable_shared_bytes / 2) {
    auto* hidden = run.scratch.take<float>(int64_t{op.visits()} * op.hidden());
    run.launch(fire_visits, {dim3(op.hidden() / tile_rows + 1, op.used, rows), few_threads, fire_bytes}, op, hidden);
    run.launch(mix_visits, {dim3(op.down.rows / tile_rows, rows), few_threads, mix_bytes}, op, hidden,
               run.at(experts.residual), run.at(experts.out));
    return;
  }
  const Fired fired = fire_grouped(op, true, run);
  const Operand hidden = take_rows(op.visits(), down_chunks, run);
  auto* by_visit = run.scratch.take<float>(int64_t{op.visits()} * op.down.rows);
  run.launch(activate_and_stage, {dim3(ceil_div(op.visits(), warps)), threads}, op, fired, hidden);
  enqueue_product({{op.down}, 1, fired.grouping, hidden, 1, by_visit}, run);
  add_visits(op, by_visit, run.at(experts.residual), run.at(experts.out), run);
}

}  // namespace silt::cuda
