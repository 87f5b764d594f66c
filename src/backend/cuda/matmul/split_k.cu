// Split-K GEMM with fused dequantisation, in three kernels: stage the input as F16, sum each split, apply the epilogue.
#include "backend/cuda/matmul/async_loader.cuh"
#include "backend/cuda/matmul/operand.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = 128;
constexpr int warps = threads / 32;
constexpr int warp_tiles = split_block_rows / tile_rows / warps;  // they share each read of the operand

__global__ void __launch_bounds__(threads) stage_rows(Input input, GroupedOperand operand) {
  release_next_kernel();
  const int row = blockIdx.y;
  const int chunk = blockIdx.x * warps + warp_index();
  const int column = chunk * chunk_columns + 8 * lane_index();
  const bool norm = input.norm_scale != nullptr;
  const Float8 scale = norm ? load_aligned_float8(input.norm_scale, column, input.columns) : Float8{};
  await_inputs();
  if (chunk >= input.chunks()) return;
  const Float8 x = load_aligned_float8(input.x + row * input.columns, column, input.columns);
  stage_for_gemm(operand, row, chunk, input.chunks(), x, norm, scale);
}

// The grid is [tiles, split, group of 8 * octets rows]. Padding rows are multiplied too, but not stored.
template <Codes codes, int octets>
__device__ __forceinline__ void sum_split(const Matmul& matmul, const MatmulSegment& segment, const Operand& operand) {
  constexpr int loads = 8 * octets * chunk_loads;
  const Matrix& matrix = segment.matrix;
  const int lane = lane_index();
  const int first_tile = ((blockIdx.x - segment.first_block) * warps + warp_index()) * warp_tiles;
  const int first_row = blockIdx.z * 8 * octets + 2 * (lane % 4);
  const int begin = blockIdx.y * matmul.split_chunks;
  const int end = min(begin + matmul.split_chunks, matrix.chunks);
  const AsyncLoader loader(matrix);
  const auto slot = [&](int tile) {
    return dynamic_shared<std::byte>() + 2 * loads * sizeof(uint4) +
           (warp_index() * warp_tiles + tile) * slot_bytes(matrix);
  };
  const auto request = [&](int chunk, int piece) {
#pragma unroll
    for (int tile = 0; tile < warp_tiles; ++tile) {
      loader.request(codes, slot(tile), matrix.packed_block(min(first_tile + tile, matrix.tiles() - 1), chunk), piece);
    }
  };
  const auto stage = [&](int chunk) { return dynamic_shared<uint4>() + chunk % 2 * loads; };
  const auto copy_operand = [&](int chunk) {
    const uint4* from = operand.halves + (blockIdx.z * matrix.chunks + chunk) * loads;
#pragma unroll
    for (int i = 0; i < loads; i += threads) cp_async(stage(chunk) + i + threadIdx.x, from + i + threadIdx.x);
  };

  request(begin, 0);
  await_inputs();
  copy_operand(begin);
  float totals[warp_tiles][octets][4] = {};
  for (int chunk = begin; chunk < end; ++chunk) {
    float factors[octets][2];
#pragma unroll
    for (int i = 0; i < 2 * octets; ++i) {
      const int row = min(first_row + i / 2 * 8 + i % 2, matmul.input.rows - 1);
      factors[i / 2][i % 2] = operand.factors[row * matrix.chunks + chunk];
    }
    Dequantizer<codes> readers[warp_tiles];
    float sums[warp_tiles][octets][4] = {};
#pragma unroll
    for (int group = 0; group < packed_block_groups; ++group) {
      if (const int piece = group / piece_groups(codes); group % piece_groups(codes) == 0) {
        cp_async_wait_all();
#pragma unroll
        for (int tile = 0; tile < warp_tiles; ++tile)
          AsyncLoader::take<codes>(readers[tile], matrix, slot(tile), piece);
        if (piece + 1 < packed_block_pieces(codes)) {
          request(chunk, piece + 1);
        } else if (chunk + 1 < end) {
          request(chunk + 1, 0);
        }
      }
      if (group == 0) {
        __syncthreads();
        if (chunk + 1 < end) copy_operand(chunk + 1);
      }
      Half2 weights[warp_tiles][group_pairs];
#pragma unroll
      for (int tile = 0; tile < warp_tiles; ++tile) readers[tile].decode(matrix, group, weights[tile]);
#pragma unroll
      for (int i = 0; i < 2 * octets; ++i) {
        const int half = i / octets;
        const uint4 x = stage(chunk)[(2 * group * octets + i) * 32 + lane];
#pragma unroll
        for (int tile = 0; tile < warp_tiles; ++tile) {
          mma(sums[tile][i % octets], weights[tile] + 8 * half, x.x, x.y);
          mma(sums[tile][i % octets], weights[tile] + 8 * half + 4, x.z, x.w);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < warp_tiles * octets * 4; ++i) {
      float& total = totals[i / 4 / octets][i / 4 % octets][i % 4];
      total = fmaf(sums[i / 4 / octets][i / 4 % octets][i % 4], factors[i / 4 % octets][i % 2], total);
    }
  }

  float* out = matmul.sums + int64_t{blockIdx.y} * matmul.input.rows * matmul.sum_columns + segment.first_sum +
               first_tile * tile_rows + lane / 4;
#pragma unroll
  for (int i = 0; i < warp_tiles * octets * 4; ++i) {
    const int tile = i / 4 / octets;
    const int row = first_row + i / 4 % octets * 8 + i % 2;
    if (row >= matmul.input.rows) continue;
    out[row * matmul.sum_columns + tile * tile_rows + i / 2 % 2 * 8] = totals[tile][i / 4 % octets][i % 4];
  }
}

template <int octets>
__global__ void __launch_bounds__(threads, octets == 4 ? 3 : 4)
    split_k_gemm(const __grid_constant__ Matmul matmul, Operand operand) {
  release_next_kernel();
  const MatmulSegment& segment = matmul.segments[segment_of_block(matmul, blockIdx.x)];
  with_codes(segment.matrix.codes, [&](auto codes) { sum_split<codes.value, octets>(matmul, segment, operand); });
}

__device__ Float8 add_splits(const Matmul& matmul, const MatmulSegment& segment, int row, int column) {
  if (column >= segment.matrix.rows) return {};
  const auto part = [&](int split) {
    const float* sums = matmul.sums + int64_t{matmul.first_sum_row(split) + row} * matmul.sum_columns;
    return split < matmul.splits ? load_aligned_float8(sums + segment.first_sum, column, matmul.sum_columns) : Float8{};
  };
  static_assert(max_splits == 8);
  if (matmul.splits == 1 || row >= matmul.split_rows) return part(0);
  return pairwise_sum(part);
}

// The grid is [row, chunks of a segment's outputs].
__global__ void __launch_bounds__(threads, 6) apply_epilogue(const __grid_constant__ Matmul matmul, Epilogue epilogue) {
  release_next_kernel();
  const MatmulSegment& segment = matmul.segments[segment_of_block(matmul, blockIdx.y)];
  const int width = segment.matrix.rows;
  const int row = blockIdx.x;
  const int chunk = (blockIdx.y - segment.first_block) * warps + warp_index();
  const int column = chunk * chunk_columns + 8 * lane_index();
  const bool next_norm = epilogue.next_norm_scale != nullptr;
  const Float8 next_scale = next_norm ? load_aligned_float8(epilogue.next_norm_scale, column, width) : Float8{};
  await_inputs();
  if (chunk * chunk_columns >= width) return;

  const int64_t start = int64_t{row} * width;
  Float8 outputs = matmul.residual != nullptr ? load_float8(matmul.residual + start, column, width) : Float8{};
  Float8 first = add_splits(matmul, segment, row, column);
  Float8 second = matmul.glu ? add_splits(matmul, matmul.segments[1], row, column) : Float8{};
  const float factor =
      epilogue.row_factors != nullptr ? epilogue.row_factors[row] : norm_factor(matmul.input, epilogue.squares, row);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (column + i >= width) continue;
    float value = scale_sum(first[i], segment.matrix.scale, factor);
    value = matmul.glu ? swiglu(value, scale_sum(second[i], matmul.segments[1].matrix.scale, factor))
                       : __fadd_rn(value, bias_of(segment, column + i));
    outputs[i] = __fadd_rn(value, outputs[i]);
    if (width % 8 != 0 && segment.out != nullptr) segment.out[start + column + i] = outputs[i];
  }
  if (width % 8 == 0 && segment.out != nullptr) store_aligned_float8(segment.out + start, column, width, outputs);
  if (epilogue.next.halves != nullptr) {
    const int chunks = ceil_div(width, chunk_columns);
    stage_for_gemm(epilogue.next, row, chunk, chunks, outputs, next_norm, next_scale);
  }
}

}  // namespace

int cut_segments(Matmul& matmul, int count, int block_rows) {
  int blocks = 0;
  for (int index = 0; index < count; ++index) {
    MatmulSegment& segment = matmul.segments[index];
    segment.first_block = blocks;
    segment.blocks = ceil_div(segment.matrix.rows, block_rows);
    blocks += segment.blocks;
  }
  return blocks;
}

void stage_operand(const Input& input, const GroupedOperand& operand, Run& run) {
  run.launch(stage_rows, {dim3(ceil_div(input.chunks(), warps), input.rows), threads}, input, operand);
}

void enqueue_split_k(Matmul matmul, const Operand& operand, Run& run) {
  const int rows = operand.group_rows;
  const dim3 blocks(cut_segments(matmul, matmul.count, split_block_rows), matmul.splits,
                    ceil_div(matmul.input.rows, rows));
  const auto kernel = rows == 8 ? split_k_gemm<1> : rows == 16 ? split_k_gemm<2> : split_k_gemm<4>;
  const size_t bytes = 2 * rows * chunk_loads * sizeof(uint4) + warps * warp_tiles * widest_slot(matmul);
  run.launch(kernel, {blocks, threads, bytes}, matmul, operand);
}

void enqueue_epilogue(Matmul matmul, const Epilogue& epilogue, Run& run) {
  const int blocks = cut_segments(matmul, matmul.glu ? 1 : matmul.count, warps * chunk_columns);
  run.launch(apply_epilogue, {dim3(matmul.input.rows, blocks), threads}, matmul, epilogue);
}

}  // namespace silt::cuda
