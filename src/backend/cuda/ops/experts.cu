// Mixture of experts. For a few rows, two fused GEMV kernels route and multiply, and each assignment reads its own
// weights. For more, the assignments are sorted by expert on the device and run as a grouped GEMM.
#include "backend/cuda/ops/experts.cuh"

namespace silt::cuda {
namespace {

constexpr int max_ungrouped_rows = 16;
constexpr int gemv_threads = 512;
constexpr int gemv_warps = gemv_threads / 32;
constexpr int threads = 128;
constexpr int warps = threads / 32;
constexpr int warp_tiles = 2;
constexpr int block_features = warps * warp_tiles * tile_rows;
constexpr int octets = AssignmentTile::max_assignments / 8;
constexpr int stage_loads = AssignmentTile::max_assignments * chunk_loads;

__device__ __forceinline__ int choose(const MoeParams& op, int row, int slots) {
  if (op.count <= 256) return warp_top_k<8>(op.logits_of(row), op.count, slots);
  return warp_top_k<Experts::max_experts / 32>(op.logits_of(row), op.count, slots);
}

__device__ void record(const MoeParams& op, int row, int choice) {
  const float weight = op.softmax(row, choice).probability(choice);
  if (lane_index() >= op.used) return;
  op.choices[row * op.used + lane_index()] = static_cast<float>(choice);
  op.weights[row * op.used + lane_index()] = weight;
}

// Called by a warp, into an operand whose groups are single rows.
__device__ void stage_input(const Input& input, int row, int chunk, const Operand& operand, int operand_row) {
  const int column = chunk * chunk_columns + 8 * lane_index();
  const bool norm = input.norm_scale != nullptr;
  stage_grouped(operand, operand_row, chunk, input.chunks(),
                load_aligned_float8(input.x + int64_t{row} * input.columns, column, input.columns), norm,
                norm ? load_aligned_float8(input.norm_scale, column, input.columns) : Float8{});
}

__device__ float activate(float gate, float up, float factor) {
  return swiglu(__fmul_rn(gate, factor), __fmul_rn(up, factor));
}

// Sums weighted(slot) over a row's experts.
template <class Weighted>
__device__ __forceinline__ auto sum_slots(int used, Weighted weighted) {
  return pairwise_sum([&](int first) {
    auto sum = first < used ? weighted(first) : decltype(weighted(0)){};
#pragma unroll 1
    for (int slot = first + max_splits; slot < used; slot += max_splits) sum = sum + weighted(slot);
    return sum;
  });
}

// The grid is [tile of the hidden features, slot, row]. Each block routes its row, and prefetches its share of the down
// matrix. One extra block per slot multiplies nothing; that of the first slot records the routing.
__global__ void __launch_bounds__(gemv_threads, 2)
    moe_gate_up_gemv(const __grid_constant__ MoeParams op, float* hidden) {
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
    for (int chunk = warp_index() - 1; chunk < chunks; chunk += gemv_warps - 1)
      stage_input(op.input, row, chunk, operand, 0);
  }
  __syncthreads();
  const int down_packed_blocks = op.down.rows / tile_rows * op.down.all.chunks;
  for (int packed_block = tile + warp_index() * tiles; packed_block < down_packed_blocks;
       packed_block += gemv_warps * tiles) {
    prefetch_packed_blocks(op.down.all, op.down.tile(chosen, 0), packed_block, 1);
  }
  for (int packed_block = warp_index(); packed_block < 2 * chunks; packed_block += gemv_warps) {
    const ExpertMatrix& matrix = op.gate_and_up[packed_block / chunks];
    multiply_packed_block(matrix.all, matrix.tile(chosen, tile), packed_block % chunks,
                          operand.chunk(packed_block % chunks), 1, operand.sums + packed_block * tile_rows);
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

// The grid is [tile of the output's columns, row].
__global__ void __launch_bounds__(gemv_threads, 2)
    moe_down_gemv(const __grid_constant__ MoeParams op, const float* hidden, const float* residual, float* out) {
  begin_kernel();
  const int first_assignment = blockIdx.y * op.used;
  const int chunks = op.down.all.chunks;
  const int at = blockIdx.y * op.down.rows + blockIdx.x * tile_rows + threadIdx.x % tile_rows;
  const float before = residual != nullptr ? residual[at] : 0;
  const float weight = op.weights[first_assignment + min(lane_index(), op.used - 1)];
  const SharedOperand operand(1, op.used * chunks);
  for (int packed_block = warp_index(); packed_block < op.used * chunks; packed_block += gemv_warps) {
    const int assignment = first_assignment + packed_block / chunks;
    const auto expert = static_cast<int>(op.choices[assignment]);
    const Float8 x = load_aligned_float8(hidden + assignment * op.hidden(),
                                         packed_block % chunks * chunk_columns + 8 * lane_index(), op.hidden());
    stage_grouped(operand, 0, packed_block, op.used * chunks, x);
    __syncwarp();
    multiply_packed_block(op.down.all, op.down.tile(expert, blockIdx.x), packed_block % chunks,
                          operand.chunk(packed_block), 1, operand.sums + packed_block * tile_rows);
  }
  __syncthreads();
  if (warp_index() > 0) return;
  const float total = sum_slots(op.used, [&](int slot) {
    const float sum = operand.total(slot * chunks, slot * chunks, chunks, 0, lane_index() % tile_rows);
    return scale_sum(sum, op.down.all.scale, __shfl_sync(all_lanes, weight, slot));
  });
  if (lane_index() < tile_rows) out[at] = total + before;
}

// A warp takes a row.
__global__ void __launch_bounds__(32) route(const __grid_constant__ MoeParams op) {
  begin_kernel();
  record(op, blockIdx.x, choose(op, blockIdx.x, op.used));
}

// A block takes a row.
__global__ void __launch_bounds__(threads)
    route_and_stage(const __grid_constant__ MoeParams op, bool chooses, Operand operand) {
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

// A counting sort in one block, with a thread per expert. The order within an expert is arbitrary and has no effect.
__global__ void __launch_bounds__(Experts::max_experts)
    sort_by_expert(const float* choices, int assignments, Grouping grouping) {
  __shared__ int places[Experts::max_experts];
  __shared__ int2 of_warp[32];
  begin_kernel();
  places[threadIdx.x] = 0;
  for (int tile = threadIdx.x; tile < grouping.tile_count; tile += blockDim.x) grouping.tiles[tile] = {};
  __syncthreads();
#pragma unroll 8
  for (int assignment = threadIdx.x; assignment < assignments; assignment += blockDim.x)
    atomicAdd(places + static_cast<int>(choices[assignment]), 1);
  __syncthreads();
  const int own = places[threadIdx.x];
  const int own_tiles = ceil_div(own, AssignmentTile::max_assignments);
  int2 end{own, own_tiles};
  for (int distance = 1; distance < 32; distance *= 2) {
    const int2 before{__shfl_up_sync(all_lanes, end.x, distance), __shfl_up_sync(all_lanes, end.y, distance)};
    if (lane_index() >= distance) end = {end.x + before.x, end.y + before.y};
  }
  if (lane_index() == 31) of_warp[warp_index()] = end;
  __syncthreads();
  for (int warp = 0; warp < warp_index(); ++warp) end = {end.x + of_warp[warp].x, end.y + of_warp[warp].y};
  places[threadIdx.x] = end.x - own;
  for (int done = 0, tile = end.y - own_tiles; done < own; done += AssignmentTile::max_assignments, ++tile) {
    grouping.tiles[tile] = {static_cast<int>(threadIdx.x), end.x - own + done,
                            min(AssignmentTile::max_assignments, own - done)};
  }
  __syncthreads();
#pragma unroll 8
  for (int assignment = threadIdx.x; assignment < assignments; assignment += blockDim.x) {
    grouping.assignments[atomicAdd(places + static_cast<int>(choices[assignment]), 1)] = assignment;
  }
}

struct GroupedGemm {
  ExpertMatrix matrices[2];
  int count;
  Grouping grouping;
  Operand operand;          // in groups of one row
  int assignments_per_row;  // that share a row of the operand
  float* sums;              // [assignment, matrix, its rows]
};

// The tile's rows of the operand are gathered one chunk ahead. Positions past its last assignment repeat that one.
template <Codes codes>
__device__ __forceinline__ void multiply_tile(const GroupedGemm& gemm, const ExpertMatrix& matrix, AssignmentTile tile,
                                              int first_feature, float* sums_out) {
  const int lane = lane_index();
  const int chunks = matrix.all.chunks;
  const auto assignment_at = [&](int place) {
    return gemm.grouping.assignments[tile.first + min(place, tile.assignments - 1)];
  };
  const auto stage = [&](int chunk) { return dynamic_shared<uint4>() + chunk % 2 * stage_loads; };
  const uint4* gathered = gemm.operand.halves +
                          int64_t{assignment_at(threadIdx.x / 4) / gemm.assignments_per_row} * chunks * chunk_loads +
                          threadIdx.x % 4;
  const auto gather = [&](int chunk) {
#pragma unroll
    for (int load = 0; load < 8; ++load)
      cp_async(stage(chunk) + load * threads + threadIdx.x, gathered + chunk * chunk_loads + 4 * load);
  };
  const int assignment = assignment_at(lane);
  const float* factors = gemm.operand.factors + int64_t{assignment / gemm.assignments_per_row} * chunks;
  const int first_tile = matrix.tile(tile.expert, min(first_feature, matrix.rows - warp_tiles * tile_rows) / tile_rows);
  gather(0);
  prefetch_packed_blocks(matrix.all, first_tile, 0, warp_tiles * chunks);

  float totals[warp_tiles][octets][4] = {};
  for (int chunk = 0; chunk < chunks; ++chunk) {
    DirectDequantizer<codes> packed_blocks[warp_tiles];
#pragma unroll
    for (int t = 0; t < warp_tiles; ++t)
      packed_blocks[t].open(matrix.all, matrix.all.packed_block(first_tile + t, chunk));
    const float factor = factors[chunk];
    cp_async_wait_all();
    __syncthreads();
    if (chunk + 1 < chunks) gather(chunk + 1);
    float sums[warp_tiles][octets][4] = {};
#pragma unroll
    for (int group = 0; group < packed_block_groups; ++group) {
      Half2 weights[warp_tiles][group_pairs];
#pragma unroll
      for (int t = 0; t < warp_tiles; ++t) packed_blocks[t].decode(matrix.all, group, weights[t]);
#pragma unroll
      for (int i = 0; i < 2 * octets; ++i) {
        const uint4 x = stage(chunk)[(2 * group * octets + i) * 32 + lane];
#pragma unroll
        for (int t = 0; t < warp_tiles; ++t) {
          mma(sums[t][i % octets], weights[t] + i / octets * 8, x.x, x.y);
          mma(sums[t][i % octets], weights[t] + i / octets * 8 + 4, x.z, x.w);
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
    float* out = sums_out + int64_t{__shfl_sync(all_lanes, assignment, place)} * gemm.count * matrix.rows +
                 first_feature + lane / 4;
    if (place >= tile.assignments || first_feature >= matrix.rows) continue;
#pragma unroll
    for (int j = 0; j < 2 * warp_tiles; ++j)
      out[8 * j] = __fmul_rn(totals[j / 2][i / 2][j % 2 * 2 + i % 2], matrix.all.scale);
  }
}

// Blocks cover the features of each matrix, and then the tiles of assignments.
__global__ void __launch_bounds__(threads, 3) grouped_gemm(const __grid_constant__ GroupedGemm gemm) {
  begin_kernel();
  const int parts = ceil_div(gemm.matrices[0].rows, block_features);
  const AssignmentTile tile = gemm.grouping.tiles[blockIdx.x / (parts * gemm.count)];
  if (tile.assignments == 0) return;
  const int index = blockIdx.x / parts % gemm.count;
  const ExpertMatrix& matrix = gemm.matrices[index];
  const int first_feature = blockIdx.x % parts * block_features + warp_index() * warp_tiles * tile_rows;
  with_codes(matrix.all.codes, [&](auto codes) {
    multiply_tile<codes.value>(gemm, matrix, tile, first_feature, gemm.sums + index * matrix.rows);
  });
}

// One warp per assignment.
__global__ void __launch_bounds__(threads)
    activate_and_stage(const __grid_constant__ MoeParams op, GateUp gate_up, Operand operand) {
  begin_kernel();
  const int assignment = blockIdx.x * warps + warp_index();
  if (assignment >= op.assignments()) return;
  const float factor = norm_factor(op.input, gate_up.squares, assignment / op.used);
  const float* gates = gate_up.sums + int64_t{assignment} * 2 * op.hidden();
  for (int chunk = 0; chunk < op.down.all.chunks; ++chunk) {
    Float8 x = load_aligned_float8(gates, chunk * chunk_columns + 8 * lane_index(), op.hidden());
    Float8 up = load_aligned_float8(gates + op.hidden(), chunk * chunk_columns + 8 * lane_index(), op.hidden());
#pragma unroll
    for (int i = 0; i < 8; ++i) x[i] = activate(x[i], up[i], factor);
    stage_grouped(operand, assignment, chunk, op.down.all.chunks, x);
  }
}

// The grid is [row, columns].
__global__ void __launch_bounds__(threads) add_weighted(const float* by_assignment, const float* weights, int used,
                                                        int64_t width, const float* residual, float* out) {
  begin_kernel();
  const int column = 4 * (blockIdx.y * threads + threadIdx.x);
  if (column >= width) return;
  const float4 before = residual != nullptr ? vector_at(residual + blockIdx.x * width + column) : float4{};
  const float4 total = sum_slots(used, [&](int slot) {
    const int assignment = blockIdx.x * used + slot;
    return rounded_product(vector_at(by_assignment + assignment * width + column), weights[assignment]);
  });
  vector_at(out + blockIdx.x * width + column) = total + before;
}

Operand take_rows(int64_t rows, int chunks, Run& run) {
  return {run.scratch.take<uint4>(rows * chunks * chunk_loads), run.scratch.take<float>(rows * chunks),
          run.scratch.take<float>(rows * chunks), 1};
}

void enqueue_grouped_gemm(const GroupedGemm& gemm, Run& run) {
  const int parts = gemm.count * ceil_div(gemm.matrices[0].rows, block_features);
  run.launch(grouped_gemm, {dim3(parts * gemm.grouping.tile_count), threads, 2 * stage_loads * sizeof(uint4)}, gemm);
}

}  // namespace

MoeParams describe_moe(const Experts& op, Run& run) {
  const Norm norm = op.norm.value_or(Norm{});
  const int width = run.width(op.x);
  const int step = op.gate_row(1) / tile_rows;
  MoeParams moe{.input = {run.at(op.x), floats_of(norm.scale), norm.epsilon, run.rows(op.x), width},
                .logits = run.at(op.logits),
                .choices = run.at(op.choices),
                .weights = run.scratch.take<float>(int64_t{run.rows(op.x)} * op.used),
                .gate_and_up = {{matrix_of(op.gate), 0, step, op.hidden()},
                                {matrix_of(op.up), op.up_row(0) / tile_rows, step, op.hidden()}},
                .down = {matrix_of(op.down), 0, width / tile_rows, width},
                .count = run.width(op.logits),
                .used = op.used,
                .normalized = op.normalized};
  if (run.dry_run || as_offloaded(op.down) == nullptr) return moe;
  moe.cached = &run.expert_cache->layer_of(op);
  int part = 0;
  for (ExpertMatrix* matrix : {&moe.gate_and_up[0], &moe.gate_and_up[1], &moe.down}) {
    matrix->all.packed_blocks = run.expert_cache->slots();
    matrix->cached_tiles = run.expert_cache->first_tiles(part++);
  }
  return moe;
}

GateUp grouped_gate_up(const MoeParams& op, bool choose, Run& run) {
  const int tiles = std::min(op.assignments(), op.assignments() / AssignmentTile::max_assignments + op.count);
  const Operand operand = take_rows(op.input.rows, op.input.chunks(), run);
  const GateUp gate_up{{run.scratch.take<int>(op.assignments()), run.scratch.take<AssignmentTile>(tiles), tiles},
                       run.scratch.take<float>(int64_t{op.assignments()} * 2 * op.hidden()),
                       operand.squares};
  run.launch(route_and_stage, {dim3(op.input.rows), threads}, op, choose, operand);
  if (op.cached != nullptr) run.expert_cache->fetch(*op.cached, op.choices, op.assignments(), run);
  run.launch(sort_by_expert, {dim3(1), Experts::max_experts}, op.choices, op.assignments(), gate_up.grouping);
  enqueue_grouped_gemm({{op.gate_and_up[0], op.gate_and_up[1]}, 2, gate_up.grouping, operand, op.used, gate_up.sums},
                       run);
  return gate_up;
}

void combine_assignments(const MoeParams& op, const float* by_assignment, const float* residual, float* out, Run& run) {
  run.launch(add_weighted, {dim3(op.input.rows, ceil_div(op.input.columns, 4 * threads)), threads}, by_assignment,
             op.weights, op.used, op.input.columns, residual, out);
}

void enqueue(const Experts& experts, Run& run) {
  const MoeParams op = describe_moe(experts, run);
  const int rows = op.input.rows;
  const int down_chunks = op.down.all.chunks;
  const size_t gate_up_bytes = SharedOperand::bytes(1, op.input.chunks(), 2 * op.input.chunks());
  const size_t down_bytes = SharedOperand::bytes(1, op.used * down_chunks, op.used * down_chunks);
  if (rows <= max_ungrouped_rows && std::max(gate_up_bytes, down_bytes) <= portable_shared_bytes / 2) {
    auto* hidden = run.scratch.take<float>(int64_t{op.assignments()} * op.hidden());
    if (op.cached != nullptr) {
      run.launch(route, {dim3(rows), 32}, op);
      run.expert_cache->fetch(*op.cached, op.choices, op.assignments(), run);
    }
    run.launch(moe_gate_up_gemv, {dim3(op.hidden() / tile_rows + 1, op.used, rows), gemv_threads, gate_up_bytes}, op,
               hidden);
    run.launch(moe_down_gemv, {dim3(op.down.rows / tile_rows, rows), gemv_threads, down_bytes}, op, hidden,
               run.at(experts.residual), run.at(experts.out));
    return;
  }
  const GateUp gate_up = grouped_gate_up(op, true, run);
  const Operand hidden = take_rows(op.assignments(), down_chunks, run);
  auto* by_assignment = run.scratch.take<float>(int64_t{op.assignments()} * op.down.rows);
  run.launch(activate_and_stage, {dim3(ceil_div(op.assignments(), warps)), threads}, op, gate_up, hidden);
  enqueue_grouped_gemm({{op.down}, 1, gate_up.grouping, hidden, 1, by_assignment}, run);
  combine_assignments(op, by_assignment, run.at(experts.residual), run.at(experts.out), run);
}

}  // namespace silt::cuda
