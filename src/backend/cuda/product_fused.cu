// A whole Linear in one kernel, for a few rows. A block takes neighbouring tiles and deals their units to its warps.
#include "backend/cuda/operand.cuh"
#include "backend/cuda/unit.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = 512;  // with 64 registers each, so that the next kernel's block fits beside this one
constexpr int warps = threads / 32;
constexpr int most_rows = 8;
constexpr int most_bytes = 78 * 1024;
constexpr int most_sum_bytes = 32 * 1024;

__host__ __device__ int operand_bytes(const Input& input) {
  return input.rows * input.chunks() * static_cast<int>(chunk_loads * sizeof(uint4) + 2 * sizeof(float)) +
         most_rows * static_cast<int>(sizeof(float));
}

// A block's work, and its shared memory.
struct Share {
  const ProductSegment& segment;
  int first_tile;
  int tiles;
  int matrix_units;
  int units;  // under a GLU, those of the gate and then those of the other matrix
  const std::byte* first_units;
  const std::byte* second_units;  // less matrix_units, so that the same indices serve
  Operand operand;
  float* row_factors;
  float* sums;  // [unit, row, tile_rows]

  __device__ __forceinline__ explicit Share(const Product& product)
      : segment(product.segments[segment_of_block(product, blockIdx.x)]) {
    const Matrix& matrix = segment.matrix;
    const int block = blockIdx.x - segment.first_block;
    first_tile = block * matrix.tiles() / segment.blocks;
    tiles = (block + 1) * matrix.tiles() / segment.blocks - first_tile;
    matrix_units = tiles * matrix.chunks;
    units = product.glu ? 2 * matrix_units : matrix_units;
    first_units = matrix.unit(first_tile, 0);
    second_units = product.segments[1].matrix.unit(first_tile - tiles, 0);

    const int row_chunks = product.input.rows * matrix.chunks;
    operand.halves = dynamic_shared<uint4>();
    operand.factors = reinterpret_cast<float*>(operand.halves + row_chunks * chunk_loads);
    operand.squares = operand.factors + row_chunks;
    operand.group_rows = product.input.rows;
    row_factors = operand.squares + row_chunks;
    sums = row_factors + most_rows;
  }

  __device__ const std::byte* unit(int index) const {
    return (index < matrix_units ? first_units : second_units) + index * segment.matrix.unit_bytes;
  }

  __device__ void prefetch(int index) const {
    if (index < units) warp_prefetch(unit(index), segment.matrix.unit_bytes);
  }
};

// Several chunks are read at once, since each read waits for the L2 cache.
template <int batch, bool norm>
__device__ __forceinline__ void stage_input(const Input& input, const Operand& operand) {
  const int chunks = input.chunks();
  for (int row = 0; row < input.rows; ++row) {
    const int warp = (warp_index() + row * (warps - chunks % warps)) % warps;
    for (int first = warp; first < chunks; first += batch * warps) {
      Eight x[batch];
      Eight scale[batch] = {};
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int column = (first + i * warps) * chunk_columns + 8 * lane_index();
        x[i] = load_whole_eight(input.x + row * input.columns, column, input.columns);
        if (norm) scale[i] = load_whole_eight(input.norm_scale, column, input.columns);
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (first + i * warps < chunks) stage_chunk(operand, row, first + i * warps, chunks, x[i], norm, scale[i]);
      }
    }
  }
}

template <Codes codes>
__device__ __forceinline__ void multiply_units(const Product& product, const Share& share) {
  const Matrix& matrix = share.segment.matrix;
  const int rows = product.input.rows;
  const int lane = lane_index();
  UnitReader<codes> reader;
  int unit = warp_index();
  reader.open(matrix, share.unit(min(unit, share.units - 1)));

  await_inputs();
  if (product.knob_late) release_next_kernel();  // KNOB
  if (product.input.norm_scale != nullptr) {
    stage_input<1, true>(product.input, share.operand);
  } else {
    stage_input<3, false>(product.input, share.operand);
  }
  __syncthreads();

  const uint4* lane_operand = share.operand.halves + min(lane / 4, rows - 1) * 4 + lane % 4;
  const int chunk_step = warps % matrix.chunks;
  for (int chunk = unit % matrix.chunks; unit < share.units;) {
    share.prefetch(unit + (product.knob_ahead + 1) * warps);
    float sums[4] = {};
#pragma unroll
    for (int group = 0; group < unit_groups; ++group) {
      Pair weights[group_pairs];
      reader.read(matrix, group, weights);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4 x = lane_operand[(chunk * 8 + 2 * group + half) * rows * 4];
        multiply_add(sums, weights + 8 * half, x.x, x.y);
        multiply_add(sums, weights + 8 * half + 4, x.z, x.w);
      }
    }
    float* out = share.sums + (unit * rows + 2 * (lane % 4)) * tile_rows + lane / 4;
    unit += warps;
    if (unit < share.units) reader.open(matrix, share.unit(unit));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (2 * (lane % 4) + i % 2 < rows) out[i % 2 * tile_rows + i / 2 * 8] = sums[i];
    }
    chunk += chunk_step;
    if (chunk >= matrix.chunks) chunk -= matrix.chunks;
  }
}

__device__ float add_chunks(const Product& product, const Share& share, int first_unit, int row, int tile_row) {
  const int chunks = share.segment.matrix.chunks;
  const int stride = product.input.rows * tile_rows;
  const float* sums = share.sums + first_unit * stride + row * tile_rows + tile_row;
  const float* factors = share.operand.factors + row * chunks;
  float total = 0;
  float split = 0;
  int split_end = product.split_chunks;
#pragma unroll 4
  for (int chunk = 0; chunk < chunks; ++chunk) {
    if (chunk == split_end) {
      total += split;
      split = 0;
      split_end += product.split_chunks;
    }
    split = fmaf(sums[chunk * stride], factors[chunk], split);
  }
  return total + split;
}

__device__ __forceinline__ void write_outs(const Product& product, const Share& share) {
  const ProductSegment& segment = share.segment;
  const int columns = share.tiles * tile_rows;
  for (int index = threadIdx.x; index < product.input.rows * columns; index += threads) {
    const int row = index < columns ? 0 : index / columns;
    const int local = index - row * columns;
    const int column = share.first_tile * tile_rows + local;
    if (column >= segment.matrix.rows) continue;
    const int at = row * segment.matrix.rows + column;
    const float residual = product.residual != nullptr ? product.residual[at] : 0;
    const auto result = [&](const ProductSegment& of, int first_unit) {
      const float sum =
          add_chunks(product, share, first_unit + local / tile_rows * segment.matrix.chunks, row, local % tile_rows);
      return scale_sum(sum, of, share.row_factors[row], column);
    };
    float value = result(segment, 0);
    if (product.glu) value = gate_product(value, result(product.segments[1], share.matrix_units));
    segment.out[at] = __fadd_rn(value, residual);
  }
}

__global__ void __launch_bounds__(threads, 2) fused_product(const __grid_constant__ Product product) {
  if (!product.knob_late)  // KNOB
  release_next_kernel();
  const Share share(product);
  const Input& input = product.input;
  for (int turn = 1; turn <= product.knob_ahead; ++turn) share.prefetch(warp_index() + turn * warps);
  if (code_bits(share.segment.matrix.codes) >= 8) share.prefetch(warp_index());
  if (input.norm_scale != nullptr && warp_index() == 0) warp_prefetch(input.norm_scale, input.columns * sizeof(float));
  with_codes(share.segment.matrix.codes, [&](auto codes) { multiply_units<codes.value>(product, share); });
  if (const int row = warps - 1 - warp_index(); row < input.rows) {
    const float factor = norm_factor(input, share.operand.squares, row);
    if (lane_index() == 0) share.row_factors[row] = factor;
  }
  __syncthreads();
  write_outs(product, share);
}

// Gives each next block to the segment whose blocks have the most bytes. Returns the most tiles that a block gets.
int deal_blocks(Product& product, int blocks) {
  const int count = product.glu ? 1 : product.count;
  const auto tiles_each = [](const ProductSegment& segment) { return ceil_div(segment.matrix.tiles(), segment.blocks); };
  const auto burden = [](const ProductSegment& segment) {
    const int tiles = segment.matrix.tiles();
    return segment.blocks == tiles ? 0 : static_cast<float>(tiles) * segment.matrix.unit_bytes / segment.blocks;
  };
  ProductSegment* segments = product.segments;
  for (int index = 0; index < count; ++index) segments[index].blocks = 1;
  for (int dealt = count; dealt < blocks; ++dealt) {
    ProductSegment* busiest = segments;
    for (int index = 1; index < count; ++index) {
      if (burden(segments[index]) > burden(*busiest)) busiest = segments + index;
    }
    if (burden(*busiest) > 0) ++busiest->blocks;
  }
  int most = 0;
  for (int index = 0; index < count; ++index) {
    segments[index].first_block = index == 0 ? 0 : segments[index - 1].first_block + segments[index - 1].blocks;
    most = std::max(most, tiles_each(segments[index]));
  }
  return most;
}

}  // namespace

bool try_fused_product(Product product, Run& run) {
  const Input& input = product.input;
  const Matrix& first = product.segments[0].matrix;
  const Matrix& second = product.segments[1].matrix;
  if (input.rows > knob("K_ROWS", most_rows) || run.rehearsal) return false;  // a rehearsal counts the costlier way
  if (product.glu && (first.codes != second.codes || first.scales != second.scales || first.zero != second.zero)) {
    return false;
  }
  const int tile_bytes = (product.glu ? 2 : 1) * input.chunks() * input.rows * tile_rows * sizeof(float);
  const int room = std::min(most_sum_bytes, most_bytes - operand_bytes(input));
  if (tile_bytes > room) return false;
  product.knob_ahead = knob("K_AHEAD", 2);  // KNOB
  product.knob_late = knob("K_LATE", 0);  // KNOB
  int blocks = run.device.processors();
  blocks *= knob("K_WAVES", 1);  // KNOB
  int tiles = deal_blocks(product, blocks);
  if (input.rows > 1 && tiles * tile_bytes > room) return false;  // more blocks would each stage all the rows again
  while (tiles * tile_bytes > room) tiles = deal_blocks(product, blocks *= 2);
  const ProductSegment& last = product.segments[product.glu ? 0 : product.count - 1];
  const size_t bytes = operand_bytes(input) + tiles * tile_bytes;
  run.launch(fused_product, {dim3(last.first_block + last.blocks), threads, bytes}, product);
  return true;
}

}  // namespace silt::cuda
