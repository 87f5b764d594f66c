// A whole Linear in one kernel, for a few rows. A block takes neighbouring tiles and deals their units to its warps.
// It has room beside the block of the kernel before it, and fetches its first weights while that one still runs.
#include "backend/cuda/feed.cuh"
#include "backend/cuda/operand.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = 512;  // with 64 registers each
constexpr int warps = threads / 32;
constexpr int most_rows = 8;
constexpr int64_t most_one_wave_bytes = 150'000'000;

// Divides numbers below 2^20 without the long integer sequence.
struct Divisor {
  int value;
  float inverse;

  __device__ explicit Divisor(int of) : value(of) { inverse = __fdividef(1, static_cast<float>(of)); }
  __device__ int quotient(int number) const { return static_cast<int>((static_cast<float>(number) + 0.5F) * inverse); }
};

__host__ __device__ int operand_bytes(const Input& input) {
  constexpr int chunk_bytes = chunk_loads * sizeof(uint4) + 2 * sizeof(float);
  return round_up(input.rows * input.chunks() * chunk_bytes + most_rows * static_cast<int>(sizeof(float)), 128);
}

// A block's work, and its shared memory: the slots, the operand and the sums.
struct Share {
  const ProductSegment& segment;
  int first_tile;
  int tiles;
  int matrix_units;
  int units;  // under a GLU, those of the gate and then those of the other matrix
  Operand operand;
  float* row_factors;
  float* sums;  // [unit, row, tile_rows]

  __device__ __forceinline__ Share(const Product& product, int ring_bytes)
      : segment(product.segments[segment_of_block(product, blockIdx.x)]) {
    const Matrix& matrix = segment.matrix;
    const int block = blockIdx.x - segment.first_block;
    const int least = Divisor(segment.blocks).quotient(matrix.tiles());
    const int larger_blocks = matrix.tiles() - least * segment.blocks;
    first_tile = block * least + min(block, larger_blocks);
    tiles = least + (block < larger_blocks ? 1 : 0);
    matrix_units = tiles * matrix.chunks;
    units = product.glu ? 2 * matrix_units : matrix_units;

    const int row_chunks = product.input.rows * matrix.chunks;
    std::byte* memory = dynamic_shared<std::byte>() + ring_bytes;
    operand.halves = reinterpret_cast<uint4*>(memory);
    operand.factors = reinterpret_cast<float*>(operand.halves + row_chunks * chunk_loads);
    operand.squares = operand.factors + row_chunks;
    operand.group_rows = product.input.rows;
    row_factors = operand.squares + row_chunks;
    sums = reinterpret_cast<float*>(memory + operand_bytes(product.input));
  }
};

// A warp's one or two slots, and its place among the pieces that it has yet to request.
class Ring {
 public:
  __device__ __forceinline__ Ring(const Product& product, const Share& share, int ring_bytes)
      : feed_(share.segment.matrix),
        first_units_(share.segment.matrix.unit(share.first_tile, 0)),
        second_units_(product.segments[1].matrix.unit(share.first_tile - share.tiles, 0)),
        unit_(warp_index()) {
    const Matrix& matrix = share.segment.matrix;
    const int bytes = slot_bytes(matrix);
    slot_ = warp_index() * bytes;
    to_other_ = 2 * warps * bytes <= ring_bytes ? warps * bytes : 0;
#pragma unroll 1
    for (int slot = 0; slot < (to_other_ == 0 ? 1 : 2); ++slot) request(matrix.codes, share);
  }

  template <Codes codes>
  __device__ __forceinline__ void take(UnitReader<codes>& reader, const Share& share, int piece) {
    to_other_ == 0 ? await_copy_groups<0>() : await_copy_groups<1>();
    Feed::take(reader, share.segment.matrix, dynamic_shared<std::byte>() + slot_, piece);
    request(codes, share);
  }

 private:
  __device__ __forceinline__ void request(Codes codes, const Share& share) {
    if (unit_ < share.units) {
      const std::byte* units = unit_ < share.matrix_units ? first_units_ : second_units_;
      feed_.request(codes, dynamic_shared<std::byte>() + slot_, units + unit_ * share.segment.matrix.unit_bytes,
                    unit_pieces(codes) == 1 ? 0 : piece_);
    }
    close_copy_group();
    slot_ += to_other_;
    to_other_ = -to_other_;
    if (unit_pieces(codes) == 1 || ++piece_ == unit_pieces(codes)) {
      piece_ = 0;
      unit_ += warps;
    }
  }

  Feed feed_;
  const std::byte* first_units_;
  const std::byte* second_units_;  // less matrix_units, so that the same indices serve
  int unit_;
  int piece_ = 0;
  int slot_;
  int to_other_;
};

// Awaits the inputs. The chunks of all rows are dealt to the warps, which read several at once.
template <int batch, bool norm>
__device__ __forceinline__ void stage_input(const Product& product, const Operand& operand) {
  const Input& input = product.input;
  const Divisor chunks(input.chunks());
  const int count = input.rows * chunks.value;
  const auto column_of = [&](int index) {
    return (index - chunks.quotient(index) * chunks.value) * chunk_columns + 8 * lane_index();
  };
  int first = warp_index();
  do {
    Eight x[batch];
    Eight scale[batch];
#pragma unroll
    for (int i = 0, index = first; i < batch; ++i, index += warps) {
      if (norm && index < count) scale[i] = load_whole_eight(input.norm_scale, column_of(index), input.columns);
    }
    await_inputs();
    release_next_kernel();
#pragma unroll
    for (int i = 0, index = first; i < batch; ++i, index += warps) {
      if (index >= count) break;
      x[i] = load_whole_eight(input.x + chunks.quotient(index) * input.columns, column_of(index), input.columns);
    }
#pragma unroll
    for (int i = 0, index = first; i < batch; ++i, index += warps) {
      if (index >= count) break;
      const int row = chunks.quotient(index);
      stage_chunk(operand, row, index - row * chunks.value, chunks.value, x[i], norm, scale[i], 0);
    }
    first += batch * warps;
  } while (first < count);
}

template <Codes codes>
__device__ __forceinline__ void multiply_units(const Product& product, const Share& share, Ring& ring, int chunk,
                                               int chunk_step) {
  const int rows = product.input.rows;
  const int lane = lane_index();
  const uint4* lane_operand = share.operand.halves + min(lane / 4, rows - 1) * 4 + lane % 4;
  float* out = share.sums + (warp_index() * rows + 2 * (lane % 4)) * tile_rows + lane / 4;
  for (int unit = warp_index(); unit < share.units; unit += warps) {
    UnitReader<codes> reader;
    float sums[4] = {};
#pragma unroll
    for (int group = 0; group < unit_groups; ++group) {
      if (group % piece_groups(codes) == 0) ring.take(reader, share, group / piece_groups(codes));
      Pair weights[group_pairs];
      reader.decode(share.segment.matrix, group, weights);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4 x = lane_operand[(chunk * 8 + 2 * group + half) * rows * 4];
        multiply_add(sums, weights + 8 * half, x.x, x.y);
        multiply_add(sums, weights + 8 * half + 4, x.z, x.w);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (2 * (lane % 4) + i % 2 < rows) out[i % 2 * tile_rows + i / 2 * 8] = sums[i];
    }
    out += warps * rows * tile_rows;
    chunk += chunk_step;
    if (chunk >= share.segment.matrix.chunks) chunk -= share.segment.matrix.chunks;
  }
}

// Leaves each split's sum in the place of its first chunk.
__device__ __forceinline__ void add_chunks(const Product& product, const Share& share) {
  const int chunks = share.segment.matrix.chunks;
  const Divisor rows(product.input.rows);
  const Divisor splits(product.splits);
  const int stride = rows.value * tile_rows;
  const int count = (product.glu ? 2 : 1) * share.tiles * splits.value * rows.value;
  for (int index = threadIdx.x / tile_rows; index < count; index += 2 * warps) {
    const int part = rows.quotient(index);
    const int row = index - part * rows.value;
    const int tile = splits.quotient(part);
    const int begin = (part - tile * splits.value) * product.split_chunks;
    const int length = min(product.split_chunks, chunks - begin);
    float* sums = share.sums + (tile * chunks + begin) * stride + row * tile_rows + threadIdx.x % tile_rows;
    const float* factors = share.operand.factors + row * chunks + begin;
    float sum = 0;
#pragma unroll 1
    for (int first = 0; first < length; first += 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i < length) sum = fmaf(sums[(first + i) * stride], factors[first + i], sum);
      }
    }
    *sums = sum;
  }
}

// One of a block's outs.
struct Out {
  int tile;  // of the block
  int row;
  int column;
  int at;
  bool present;

  __device__ Out(const Product& product, const Share& share, int index) {
    tile = Divisor(product.input.rows).quotient(index / tile_rows);
    row = index / tile_rows - tile * product.input.rows;
    column = (share.first_tile + tile) * tile_rows + index % tile_rows;
    at = row * share.segment.matrix.rows + column;
    present = tile < share.tiles && column < share.segment.matrix.rows;
  }

  __device__ float residual(const Product& product) const {
    return present && product.residual != nullptr ? product.residual[at] : 0;
  }
};

__device__ __forceinline__ void write_outs(const Product& product, const Share& share, float first_residual) {
  const ProductSegment& segment = share.segment;
  const int stride = product.input.rows * tile_rows;
  for (int index = threadIdx.x; index < share.tiles * stride; index += 32 * warps) {
    const Out out(product, share, index);
    if (!out.present) continue;
    const float* sums =
        share.sums + out.tile * segment.matrix.chunks * stride + out.row * tile_rows + index % tile_rows;
    const int to_second = product.glu ? share.matrix_units * stride : 0;
    float first_sum = 0;
    float second_sum = 0;
#pragma unroll 1
    for (int first = 0; first < product.splits; first += 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* split = sums + (first + i) * product.split_chunks * stride;
        first_sum += first + i < product.splits ? split[0] : 0;
        second_sum += first + i < product.splits ? split[to_second] : 0;
      }
    }
    const float factor = share.row_factors[out.row];
    float value = scale_sum(first_sum, segment, factor, out.column);
    if (product.glu) value = gate_product(value, scale_sum(second_sum, product.segments[1], factor, out.column));
    segment.out[out.at] = __fadd_rn(value, index == threadIdx.x ? first_residual : out.residual(product));
  }
}

__global__ void __launch_bounds__(threads, 2) fused_product(const __grid_constant__ Product product, int ring_bytes) {
  const Share share(product, ring_bytes);
  Ring ring(product, share, ring_bytes);
  const Divisor chunks(share.segment.matrix.chunks);
  const int chunk = warp_index() - chunks.quotient(warp_index()) * chunks.value;
  const int chunk_step = warps - chunks.quotient(warps) * chunks.value;
  if (product.input.norm_scale != nullptr) {
    stage_input<2, true>(product, share.operand);
  } else {
    stage_input<3, false>(product, share.operand);
  }
  const float first_residual = Out(product, share, threadIdx.x).residual(product);
  __syncthreads();
  with_codes(share.segment.matrix.codes,
             [&](auto codes) { multiply_units<codes.value>(product, share, ring, chunk, chunk_step); });
  release_next_kernel();
  if (const int row = warps - 1 - warp_index(); row < product.input.rows) {
    const float factor = norm_factor(product.input, share.operand.squares, row);
    if (lane_index() == 0) share.row_factors[row] = factor;
  }
  __syncthreads();
  add_chunks(product, share);
  __syncthreads();
  write_outs(product, share, first_residual);
}

// Gives each next block to the segment whose blocks have the most bytes. Returns the most tiles that a block gets.
int deal_blocks(Product& product, int blocks) {
  const int count = product.glu ? 1 : product.count;
  const auto tiles_each = [](const ProductSegment& segment) {
    return ceil_div(segment.matrix.tiles(), segment.blocks);
  };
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
  if (input.rows > most_rows || run.rehearsal) return false;  // a rehearsal counts the costlier way
  if (product.glu && (first.codes != second.codes || first.scales != second.scales || first.zero != second.zero)) {
    return false;
  }
  const int slots_bytes = warps * widest_slot(product);
  const int tile_bytes = (product.glu ? 2 : 1) * input.chunks() * input.rows * tile_rows * sizeof(float);
  const int room = run.device.paired_shared_bytes() - operand_bytes(input);
  const int sum_room = room - slots_bytes;
  if (tile_bytes > sum_room) return false;
  int blocks = run.device.processors();
  if (int64_t{first.tiles()} * first.chunks * first.unit_bytes > most_one_wave_bytes) blocks *= 2;
  int tiles = deal_blocks(product, blocks);
  if (input.rows > 1 && tiles * tile_bytes > sum_room) return false;  // more blocks would each stage all the rows again
  while (tiles * tile_bytes > sum_room) tiles = deal_blocks(product, blocks *= 2);
  const int ring_bytes = std::min((room - tiles * tile_bytes) / 128 * 128, 2 * slots_bytes);
  const ProductSegment& last = product.segments[product.glu ? 0 : product.count - 1];
  size_t bytes = ring_bytes + operand_bytes(input) + tiles * tile_bytes;
  run.launch(fused_product, {dim3(last.first_block + last.blocks), 32 * warps, bytes}, product, ring_bytes);
  return true;
}

}  // namespace silt::cuda
