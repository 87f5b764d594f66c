// Repacks matrices from their file layout to that of runtime/weights.h. Quantised codes and scales keep their values;
// F32 and BF16 become F16 with one power-of-two scale per matrix.
#include <algorithm>

#include "backend/cuda/quant/packed_block.cuh"
#include "tensor/quant/blocks.h"

namespace silt::cuda {
namespace {

constexpr int threads = 128;

struct Stored {
  const uint8_t* bytes;
  const uint32_t* iq3_grid;
  TypeInfo format;
  int rows;
  int columns;
};

struct Layout {
  Codes codes;
  Scales scales;
  uint8_t zero = 0;
};

Layout layout_of(Type type) {
  switch (type) {
    case Type::q4_0:
      return {Codes::bits4, Scales::halves, 8};
    case Type::q4_1:
      return {Codes::bits4, Scales::half_pairs};
    case Type::q5_0:
      return {Codes::bits5, Scales::halves, 16};
    case Type::q5_1:
      return {Codes::bits5, Scales::half_pairs};
    case Type::q8_0:
      return {Codes::bits8, Scales::halves, 128};
    case Type::affine8:
      return {Codes::bits8, Scales::half_pairs};
    case Type::iq4_nl:
      return {Codes::levels4, Scales::halves, 128};
    case Type::iq4_xs:
      return {Codes::levels4, Scales::signed_bytes, 128};
    case Type::q2_k:
      return {Codes::bits4, Scales::nibble_pairs};
    case Type::q3_k:
      return {Codes::bits4, Scales::signed_bytes, 4};
    case Type::q4_k:
      return {Codes::bits4, Scales::byte_pairs};
    case Type::q5_k:
      return {Codes::bits5, Scales::byte_pairs};
    case Type::q6_k:
      return {Codes::bits6, Scales::signed_bytes, 32};
    case Type::iq3_s:
      return {Codes::bits5, Scales::signed_bytes, 16};
    default:
      return {Codes::halves, Scales::none};
  }
}

// Sixteen elements of a row: scale * sub_scale * (code - zero) - minimum * sub_minimum, as in tensor/quant/blocks.h.
struct Group {
  float scale = 0;
  float minimum = 0;
  int sub_scale = 1;
  int sub_minimum = 1;
};

// One quantisation block in file layout, or one element of an unquantised type.
class StoredBlock {
 public:
  __device__ StoredBlock(const Stored& stored, int row, int column)
      : type_(stored.format.type),
        grid_(stored.iq3_grid),
        b_(stored.bytes +
           (int64_t{row} * (stored.columns / stored.format.block_elements) + column / stored.format.block_elements) *
               stored.format.block_bytes) {}

  __device__ float value(int i) const {
    if (type_ == Type::f32) return reinterpret_cast<const float*>(b_)[i];
    return type_ == Type::f16 ? half(2 * i) : __uint_as_float(u16(2 * i) << 16);
  }

  __device__ Group group(int g) const {
    const int j = g / 2;
    switch (type_) {
      case Type::q4_1:
      case Type::q5_1:
      case Type::affine8:
        return {half(0), -half(2)};
      case Type::iq4_xs:
        return {half(0), 0, (b_[4 + j / 2] >> 4 * (j % 2) & 15) + 16 * static_cast<int>(u16(2) >> 2 * j & 3) - 32};
      case Type::q2_k:
        return {half(80), half(82), b_[g] & 15, b_[g] >> 4};
      case Type::q3_k:
        return {half(108), 0, (b_[96 + g % 8] >> 4 * (g / 8) & 15) + 16 * (b_[104 + g % 4] >> 2 * (g / 4) & 3) - 32};
      case Type::q4_k:
      case Type::q5_k:
        if (j < 4) return {half(0), half(2), b_[4 + j] & 63, b_[8 + j] & 63};
        return {half(0), half(2), (b_[8 + j] & 15) + 16 * (b_[j] >> 6), (b_[8 + j] >> 4) + 16 * (b_[4 + j] >> 6)};
      case Type::q6_k:
        return {half(208), 0, static_cast<int8_t>(b_[192 + g])};
      case Type::iq3_s:
        return {half(0), 0, 1 + 2 * (b_[106 + g / 4] >> 4 * (j % 2) & 15)};
      default:
        return {half(0)};
    }
  }

  __device__ uint32_t code(int i) const {
    switch (type_) {
      case Type::q8_0:
        return b_[2 + i] ^ 128;
      case Type::affine8:
        return b_[4 + i];
      case Type::q4_1:
        return nibble(4, i);
      case Type::q5_0:
        return nibble(6, i) + 16 * bit(2, i);
      case Type::q5_1:
        return nibble(8, i) + 16 * bit(4, i);
      case Type::iq4_xs:
        return nibble(8 + 16 * (i / 32), i % 32);
      case Type::q2_k:
        return plane(2, 16, i);
      case Type::q3_k:
        return plane(2, 32, i) + 4 * plane(1, 0, i);
      case Type::q4_k:
        return plane(4, 16, i);
      case Type::q5_k:
        return plane(4, 48, i) + 16 * plane(1, 16, i);
      case Type::q6_k:
        return (b_[64 * (i / 128) + i % 64] >> 4 * (i / 64 % 2) & 15) + 16 * plane(2, 128, i);
      case Type::iq3_s: {
        const uint32_t size = grid_[b_[2 + i / 4] + 256 * bit(66, i / 4)] >> 8 * (i % 4) & 255;
        return bit(74, i) != 0 ? 16 - size : 16 + size;
      }
      default:
        return nibble(2, i);
    }
  }

 private:
  __device__ uint32_t u16(int at) const { return b_[at] | b_[at + 1] << 8; }
  __device__ float half(int at) const { return from_half(static_cast<uint16_t>(u16(at))); }
  __device__ uint32_t bit(int at, int i) const { return b_[at + i / 8] >> i % 8 & 1; }
  __device__ uint32_t nibble(int at, int i) const { return b_[at + i % 16] >> 4 * (i / 16) & 15; }

  // Successive runs of 32 elements fill successive bit fields of 32 bytes.
  __device__ uint32_t plane(int width, int at, int i) const {
    const int shift = i / 32 * width;
    return b_[at + 32 * (shift / 8) + i % 32] >> shift % 8 & ((1 << width) - 1);
  }

  Type type_;
  const uint32_t* grid_;
  const uint8_t* b_;
};

// The largest magnitude that the layout must hold as F16, before the matrix's own scale. One thread per group.
__global__ void find_abs_max(Stored stored, Matrix matrix, uint32_t* largest) {
  begin_kernel();
  const int64_t index = int64_t{blockIdx.x} * threads + threadIdx.x;
  const int row = static_cast<int>(index / (stored.columns / 16));
  const int column = static_cast<int>(index % (stored.columns / 16)) * 16;
  float size = 0;
  if (row < stored.rows) {
    const StoredBlock block(stored, row, column);
    if (matrix.codes == Codes::halves) {
      for (int i = 0; i < 16; ++i) size = fmaxf(size, fabsf(block.value(i)));
    } else {
      const Group group = block.group(column % stored.format.block_elements / 16);
      size = fmaxf(fabsf(group.scale) * max(abs(group.sub_scale), 1) * scale_gain,
                   fabsf(group.minimum) * max(group.sub_minimum, 1) * offset_gain);
    }
  }
  const uint32_t bits = block_reduce(__float_as_uint(size), Max{});
  if (threadIdx.x == 0) atomicMax(largest, bits);
}

// The inverse of Dequantizer::code_pair(), for one half of pair p.
__device__ void place(uint32_t* words, Codes codes, int p, int half, uint32_t code) {
  const int up = 16 * half;
  switch (codes) {
    case Codes::bits4:
      words[p / 4] |= code << (4 * (p % 4) + up);
      return;
    case Codes::levels4:
      words[p / 4] |= code << (16 * (p / 2 % 2) + 8 * half + 4 * (p % 2));
      return;
    case Codes::bits5:
      if (p < 15) words[p / 3] |= code << (5 * (p % 3) + up);
      for (int bit = 0; p == 15 && bit < 5; ++bit) words[bit] |= (code >> bit & 1) << (15 + up);
      return;
    case Codes::bits6:
      if (p % 8 < 6) words[3 * (p / 8) + p % 8 / 2] |= code << (8 * (p % 2) + up);
      for (int i = 0; p % 8 >= 6 && i < 3; ++i) words[3 * (p / 8) + i] |= (code >> 2 * i & 3) << (6 + 8 * (p % 2) + up);
      return;
    case Codes::bits8:
      words[p / 2] |= code << (8 * (p % 2) + up);
      return;
    case Codes::halves:
      words[p] |= code << up;
      return;
  }
}

// Adds a group to the two words of scales of its row.
__device__ void place_scales(uint32_t& first, uint32_t& second, const Matrix& matrix, int index, const Group& group) {
  const float scale = group.scale / matrix.scale * scale_gain;
  const float offset = -group.minimum / matrix.scale * offset_gain;
  switch (matrix.scales) {
    case Scales::byte_pairs:
      first |= static_cast<uint32_t>(group.sub_scale | group.sub_minimum << 8) << 16 * (index / 2);
      second = pack_half2(scale, offset);
      return;
    case Scales::nibble_pairs:
      first |= static_cast<uint32_t>(group.sub_scale | group.sub_minimum << 4) << 8 * index;
      second = pack_half2(scale, offset);
      return;
    case Scales::signed_bytes:
      first |= static_cast<uint32_t>(group.sub_scale + 128) << 8 * index;
      second = pack_half2(scale, -scale * matrix.zero * (offset_gain / scale_gain));
      return;
    default:
      first |= uint32_t{to_half(scale)} << 16 * (index / 2);
      second |= uint32_t{to_half(offset)} << 16 * (index / 2);
  }
}

// One warp per packed block.
__global__ void write_packed_blocks(Stored stored, Matrix matrix) {
  begin_kernel();
  const int index = blockIdx.x * (threads / 32) + warp_index();
  const int tile = index / matrix.chunks;
  const int chunk = index % matrix.chunks;
  if (tile >= matrix.tiles()) return;
  const int lane = lane_index();
  const int bits = code_bits(matrix.codes);
  auto* packed_block = reinterpret_cast<uint32_t*>(const_cast<std::byte*>(matrix.packed_block(tile, chunk)));
  uint32_t first[2] = {};
  uint32_t second[2] = {};
  for (int group = 0; group < packed_block_groups; ++group) {
    uint32_t words[16] = {};
    const int column = chunk * chunk_columns + 64 * (lane % 4) + 16 * group;
    for (int side = 0; side < 2; ++side) {
      const int row = tile * tile_rows + lane / 4 + 8 * side;
      if (row >= stored.rows || column >= stored.columns) continue;
      const StoredBlock block(stored, row, column);
      const int start = column % stored.format.block_elements;
      if (bits < 16) place_scales(first[side], second[side], matrix, group, block.group(start / 16));
#pragma unroll 1
      for (int i = 0; i < 16; ++i) {
        const uint32_t code = bits < 16 ? block.code(start + i) : to_half(block.value(i) / matrix.scale);
        place(words, matrix.codes, i / 2 * 2 + side, i % 2, code);
      }
    }
    for (int i = 0; i < bits; ++i) {
      const int word = group * bits + i;
      packed_block[word / 4 * (plane_bytes / 4) + 4 * lane + word % 4] = words[i];
    }
  }
  if (matrix.scales == Scales::none) return;
  auto* scales = reinterpret_cast<uint2*>(packed_block + bits * plane_bytes / 4);
  scales[lane] = {first[0], first[1]};
  if (matrix.scales == Scales::half_pairs) {
    scales[32 + lane] = {second[0], second[1]};
  } else if (matrix.scales != Scales::halves && lane % 4 == 0) {
    scales[32 + lane / 4] = {second[0], second[1]};
  }
}

// The power of two that brings the matrix's largest number just under F16's largest.
float choose_scale(Device& device, const Stored& stored, const Matrix& matrix) {
  const Buffer result = device.allocate(sizeof(float), "loading a weight");
  float largest = 0;
  device.upload(result.get(), &largest, sizeof largest);
  const auto blocks = static_cast<unsigned>(ceil_div(int64_t{stored.rows} * (stored.columns / 16), threads));
  device.launch(find_abs_max, {blocks, threads}, stored, matrix, reinterpret_cast<uint32_t*>(result.get()));
  device.download(&largest, result.get(), sizeof largest);
  if (!std::isfinite(largest)) return largest;  // so that the damage reaches the logits
  int exponent = 0;
  std::frexp(largest * 1.001, &exponent);
  return std::ldexp(1.0F, std::max(exponent - 16, -80));
}

}  // namespace

const void* any_kernel() { return reinterpret_cast<const void*>(find_abs_max); }

Matrix plan_layout(const Weight& weight) {
  const Layout layout = layout_of(weight.type);
  return {.rows = weight.rows,
          .chunks = ceil_div(weight.columns, chunk_columns),
          .packed_block_bytes = code_bits(layout.codes) * plane_bytes + scale_bytes(layout.scales),
          .codes = layout.codes,
          .scales = layout.scales,
          .zero = layout.zero};
}

void repack(Device& device, const std::byte* bytes, MatrixWeight& weight) {
  Buffer grid;
  if (weight.type == Type::iq3_s) {
    grid = device.allocate(sizeof iq3_grid(), "a codebook");
    device.upload(grid.get(), iq3_grid().data(), sizeof iq3_grid());
  }
  const Stored stored{reinterpret_cast<const uint8_t*>(bytes), reinterpret_cast<const uint32_t*>(grid.get()),
                      info(weight.type), weight.rows, weight.columns};
  Matrix& matrix = weight.matrix = plan_layout(weight);
  matrix.scale = choose_scale(device, stored, matrix);
  const int packed_blocks = matrix.tiles() * matrix.chunks;
  weight.memory = device.allocate(static_cast<size_t>(packed_blocks) * matrix.packed_block_bytes, weight.name);
  matrix.packed_blocks = weight.memory.get();
  device.launch(write_packed_blocks, {static_cast<unsigned>(ceil_div(packed_blocks, threads / 32)), threads}, stored,
                matrix);
}

}  // namespace silt::cuda
