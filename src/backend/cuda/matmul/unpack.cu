// Dequantisation and conversion to plain layouts: F16 or FP8 weights and activations for cuBLAS, and F32 rows for
// Embed.
#include "backend/cuda/matmul/operand.cuh"
#include "backend/cuda/matmul/unpack.h"
#include "backend/cuda/quant/packed_block.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = 256;
constexpr int warps = threads / 32;

// Calls store(side, load, eight weights) for the lane's rows (side 0 and 1) and its eight runs of eight columns.
template <class Store>
__device__ __forceinline__ void dequantize_block(const Matrix& matrix, int tile, int chunk, Store store) {
  with_codes(matrix.codes, [&](auto codes) {
    constexpr int bits = code_bits(codes.value);
    Dequantizer<codes.value> reader;
    const std::byte* packed_block = matrix.packed_block(tile, chunk);
    reader.load_scales(matrix, packed_block + bits * plane_bytes);
#pragma unroll
    for (int group = 0; group < packed_block_groups; ++group) {
      Half2 weights[group_pairs];
      if (group % piece_groups(codes.value) == 0) reader.load_piece(packed_block + group * bits / 4 * plane_bytes);
      if (group == 0) await_inputs();
      reader.decode(matrix, group, weights);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Half2* pairs = weights + 8 * (i % 2) + i / 2;
        store(i / 2, 2 * group + i % 2, uint4{pairs[0], pairs[2], pairs[4], pairs[6]});
      }
    }
  });
}

// Stores the eight numbers of that index as they are, or rounded to FP8.
__device__ void store_eight(void* numbers, int64_t index, uint4 halves, bool is_fp8) {
  if (is_fp8) {
    static_cast<uint2*>(numbers)[index] = {pack_fp8(halves.x, halves.y), pack_fp8(halves.z, halves.w)};
  } else {
    static_cast<uint4*>(numbers)[index] = halves;
  }
}

__global__ void __launch_bounds__(threads)
    dequantize(Matrix matrix, int first_tile, int tiles, void* numbers, float fp8_gain) {
  release_next_kernel();
  const int index = blockIdx.x * warps + warp_index();
  const int tile = index / matrix.chunks;
  const int chunk = index % matrix.chunks;
  if (tile >= tiles) return;
  const int64_t stride = matrix.chunks * chunk_loads;
  const int64_t first = (tile * tile_rows + lane_index() / 4) * stride + chunk * chunk_loads + lane_index() % 4;
  const Half2 gain = fp8_gain > 0 ? pack_half2(fp8_gain, fp8_gain) : power_of_two(0);
  dequantize_block(matrix, first_tile + tile, chunk, [&](int side, int load, uint4 w) {
    const uint4 scaled{half2_mul(w.x, gain), half2_mul(w.y, gain), half2_mul(w.z, gain), half2_mul(w.w, gain)};
    store_eight(numbers, first + 8 * side * stride + 4 * load, scaled, fp8_gain > 0);
  });
}

// The grid is [row, chunks].
__global__ void __launch_bounds__(threads) gather_rows(Matrix table, const RowData* rows, int width, float* out) {
  release_next_kernel();
  const int chunk = blockIdx.y * warps + warp_index();
  if (chunk >= table.chunks) return;
  const int token = rows[blockIdx.x].token;
  dequantize_block(table, token / tile_rows, chunk, [&](int side, int load, uint4 weights) {
    const int column = chunk * chunk_columns + 64 * (lane_index() % 4) + 8 * load;
    if (lane_index() / 4 + 8 * side != token % tile_rows) return;
    store_aligned_float8(out + int64_t{blockIdx.x} * width, column, width, from_half8(weights) * table.scale);
  });
}

// A block takes a row, and reads it twice.
__global__ void __launch_bounds__(threads) convert(Input input, Conversion conversion) {
  begin_kernel();
  const float* x = input.x + int64_t{blockIdx.x} * input.columns;
  const bool norm = input.norm_scale != nullptr;
  const auto scaled = [&](const Float8& values, int column) {
    return norm ? values * load_aligned_float8(input.norm_scale, column, input.columns) : values;
  };
  float squares = 0;
  uint32_t largest = 0;
#pragma unroll 2
  for (int column = 8 * threadIdx.x; column < input.columns; column += 8 * threads) {
    const Float8 values = load_float8(x, column, input.columns);
    squares += dot(values, values);
    largest = max(largest, abs_max_bits(scaled(values, column)));
  }
  const float factor = norm ? inverse_rms(block_reduce(squares, Sum{}), input.columns, input.epsilon) : 1;
  float gain = conversion.gain * factor;
  if (conversion.row_factors != nullptr) {
    const Prescale own(block_reduce(largest, Max{}));
    gain = own.up * conversion.gain;
    if (threadIdx.x == 0) conversion.row_factors[blockIdx.x] = own.down * factor;
  }
  const int64_t first = int64_t{blockIdx.x} * input.chunks() * chunk_loads +
                        (conversion.decoded_order ? decoded_place(lane_index()) : lane_index());
#pragma unroll 2
  for (int chunk = warp_index(); chunk < input.chunks(); chunk += warps) {
    const int column = chunk * chunk_columns + 8 * lane_index();
    store_eight(conversion.numbers, first + chunk * chunk_loads,
                to_half8(scaled(load_float8(x, column, input.columns), column), gain), conversion.is_fp8);
  }
}

// The grid is [row, chunks].
__global__ void __launch_bounds__(threads)
    collect(const float* sums, const float* row_factors, bool accumulate, int width, float* out) {
  begin_kernel();
  const int64_t row = blockIdx.x;
  const int start = (blockIdx.y * warps + warp_index()) * chunk_columns;
  const int column = start + 8 * lane_index();
  if (column >= width) return;
  const float* from = sums + row * round_up(width, chunk_columns) + start + 8 * decoded_place(lane_index());
  for (int i = 0; i < 8; i += 4) {
    float4& to = vector_at(out + row * width + column + i);
    to = add_scaled(accumulate ? to : float4{}, vector_at(from + i), row_factors[row]);
  }
}

}  // namespace

void unpack_tiles(const Matrix& matrix, int first_tile, int tiles, void* numbers, float fp8_gain, Run& run) {
  run.launch(dequantize, {dim3(ceil_div(tiles * matrix.chunks, warps)), threads}, matrix, first_tile, tiles, numbers,
             fp8_gain);
}

void convert_rows(const Input& input, const Conversion& conversion, Run& run) {
  run.launch(convert, {dim3(input.rows), threads}, input, conversion);
}

void collect_gradient(const float* sums, const float* row_factors, bool accumulate, Value out, Run& run) {
  const dim3 blocks(run.rows(out), ceil_div(run.width(out), warps * chunk_columns));
  run.launch(collect, {blocks, threads}, sums, row_factors, accumulate, run.width(out), run.at(out));
}

void enqueue(const Embed& op, Run& run) {
  const Matrix& table = matrix_of(op.table);
  run.launch(gather_rows, {dim3(run.rows(op.out), ceil_div(table.chunks, warps)), threads}, table, run.batch.rows,
             run.width(op.out), run.at(op.out));
  for (const auto& [first, values] : run.embedded) {
    run.device.upload(run.at(op.out) + int64_t{first} * run.width(op.out), values.data(), values.size_bytes());
  }
}

}  // namespace silt::cuda
