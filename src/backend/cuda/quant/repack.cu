// Repacks matrices from their file layout to that of runtime/weights.h. Quantised codes and scales keep their values;
// F32 and BF16 become F16 with one power-of-two scale per matrix.
#include <algorithm>
#include <utility>

#include "backend/cuda/quant/packed_block.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = 128;

// A matrix in its file's layout.
struct Stored {
  const std::byte* bytes;
  TypeInfo format;
  int rows;
  int columns;

  __device__ const std::byte* at(int row, int column) const {
    return bytes +
           (int64_t{row} * (columns / format.block_elements) + column / format.block_elements) * format.block_bytes;
  }

  __device__ StoredBlock block(int row, int column) const { return {format.type, at(row, column)}; }

  // Of an unquantised type.
  __device__ float value(int row, int column) const {
    if (format.type == Type::f32) return *reinterpret_cast<const float*>(at(row, column));
    const uint16_t bits = *reinterpret_cast<const uint16_t*>(at(row, column));
    return format.type == Type::f16 ? from_half(bits) : from_bf16(bits);
  }
};

std::pair<Codes, Scales> layout_of(Type type) {
  switch (type) {
    case Type::q4_0:
      return {Codes::bits4, Scales::halves};
    case Type::q4_1:
      return {Codes::bits4, Scales::half_pairs};
    case Type::q5_0:
      return {Codes::bits5, Scales::halves};
    case Type::q5_1:
      return {Codes::bits5, Scales::half_pairs};
    case Type::q8_0:
      return {Codes::bits8, Scales::halves};
    case Type::affine8:
      return {Codes::bits8, Scales::half_pairs};
    case Type::iq4_nl:
      return {Codes::levels4, Scales::halves};
    case Type::iq4_xs:
      return {Codes::levels4, Scales::wide_signed_bytes};
    case Type::mxfp4:
      return {Codes::levels4, Scales::wide_float_bytes};
    case Type::nvfp4:
    case Type::nvfp4_scaled:
      return {Codes::levels4, Scales::float_bytes};
    case Type::q2_k:
      return {Codes::bits2, Scales::nibble_pairs};
    case Type::q3_k:
      return {Codes::bits2, Scales::q3_k};
    case Type::q4_k:
      return {Codes::bits4, Scales::byte_pairs};
    case Type::q5_k:
      return {Codes::bits5, Scales::byte_pairs};
    case Type::q6_k:
      return {Codes::bits6, Scales::signed_bytes};
    case Type::iq3_xxs:
      return {Codes::quads, Scales::iq3_xxs};
    case Type::iq3_s:
      return {Codes::quads, Scales::iq3_s};
    case Type::iq2_xxs:
      return {Codes::octets, Scales::iq2_xxs};
    case Type::iq2_xs:
      return {Codes::octets, Scales::iq2_xs};
    case Type::iq2_s:
      return {Codes::octets, Scales::iq2_s};
    case Type::iq1_s:
      return {Codes::octets, Scales::iq1_s};
    case Type::iq1_m:
      return {Codes::octets, Scales::iq1_m};
    case Type::f32:
    case Type::f16:
    case Type::bf16:
      break;
  }
  return {Codes::halves, Scales::none};
}

// The largest magnitude that the layout must hold as F16, before the matrix's own scale. One thread per group.
__global__ void find_abs_max(Stored stored, Matrix matrix, uint32_t* largest) {
  begin_kernel();
  const int64_t index = int64_t{blockIdx.x} * threads + threadIdx.x;
  const int row = static_cast<int>(index / (stored.columns / 16));
  const int column = static_cast<int>(index % (stored.columns / 16)) * 16;
  float size = 0;
  if (row < stored.rows) {
    if (matrix.codes == Codes::halves) {
      for (int i = 0; i < 16; ++i) size = fmaxf(size, fabsf(stored.value(row, column + i)));
    } else {
      const GroupScales group = stored.block(row, column).scales(column % stored.format.block_elements);
      const float sub_scale = fmaxf(fabsf(group.sub_scale), has_float_bytes(matrix.scales) ? 0 : 1);
      size = fmaxf(fabsf(group.scale) * sub_scale * scale_gain,
                   fabsf(group.minimum) * max(group.sub_minimum, 1) * offset_gain);
    }
  }
  const uint32_t bits = block_reduce(__float_as_uint(size), Max{});
  if (threadIdx.x == 0) atomicMax(largest, bits);
}

// The inverse of ScalarDequantizer::code_pair(), for one half of pair p. Third bits go into word 2.
__device__ void place(uint32_t* words, Codes codes, int p, int half, uint32_t code) {
  const int up = 16 * half;
  switch (codes) {
    case Codes::bits2:
      words[p / 8] |= (code & 3) << (4 * (p % 4) + p / 4 % 2 * 2 + up);
      words[2] |= code / 4 << (4 * (p % 4) + p / 4 + up);
      return;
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
    default:
      words[p] |= code << up;
      return;
  }
}

// Adds a group to the two words of scales of its row.
__device__ void place_scales(uint32_t& first, uint32_t& second, const Matrix& matrix, int index,
                             const GroupScales& group) {
  const float scale = group.scale / matrix.scale * scale_gain;
  const float offset = -group.minimum / matrix.scale * offset_gain;
  const int sub_scale = static_cast<int>(group.sub_scale);
  const int byte = is_wide(matrix.scales) ? index / 2 : index;
  switch (matrix.scales) {
    case Scales::byte_pairs:
      first |= static_cast<uint32_t>(sub_scale | group.sub_minimum << 8) << 16 * (index / 2);
      second = pack_half2(scale, offset);
      return;
    case Scales::nibble_pairs:
      first |= static_cast<uint32_t>(sub_scale | group.sub_minimum << 4) << 8 * index;
      second = pack_half2(scale, offset);
      return;
    case Scales::signed_bytes:
    case Scales::wide_signed_bytes:
    case Scales::q3_k:
      first |= static_cast<uint32_t>(sub_scale + 128) << 8 * byte;
      second = pack_half2(scale, -scale * matrix.zero * (offset_gain / scale_gain));
      return;
    case Scales::float_bytes:
    case Scales::wide_float_bytes: {
      const float power = __uint_as_float(__float_as_uint(group.scale) & 0x7f800000U);  // the factor keeps the rest
      const float factor = power == 0 ? 0 : group.scale / power;
      first |= uint32_t{to_half(group.sub_scale * power / matrix.scale * scale_gain)} >> 7 << 8 * byte;
      second = pack_half2(factor, factor);
      return;
    }
    default:
      first |= uint32_t{to_half(scale)} << 16 * (index / 2);
      second |= uint32_t{to_half(offset)} << 16 * (index / 2);
  }
}

// A lane's part of a packed block.
struct LanePart {
  std::byte* packed_block;
  int first_row;
  int first_column;

  __device__ int row(int side) const { return first_row + 8 * side; }

  // Writes the lane's element of the array at `offset`, or that of its four lanes.
  template <class Element>
  __device__ void store(int offset, Element element, int lanes = 1) const {
    if (lane_index() % lanes == 0) reinterpret_cast<Element*>(packed_block + offset)[lane_index() / lanes] = element;
  }

  __device__ void store_word(int planes, int word, uint32_t value) const {
    reinterpret_cast<uint32_t*>(packed_block + planes + word / 4 * plane_bytes)[4 * lane_index() + word % 4] = value;
  }
};

__device__ void write_scalar_part(const Stored& stored, const Matrix& matrix, const LanePart& part) {
  const int bits = code_bits(matrix.codes);
  const int scales = bits * plane_bytes;
  const uint32_t flip = has_float_bytes(matrix.scales) ? fp4_flip : 0;
  uint32_t first[2] = {};
  uint32_t second[2] = {};
  for (int group = 0; group < packed_block_groups; ++group) {
    uint32_t words[16] = {};
    const int column = part.first_column + 16 * group;
    for (int side = 0; side < 2; ++side) {
      const int row = part.row(side);
      if (row >= stored.rows || column >= stored.columns) continue;
      const StoredBlock block = stored.block(row, column);
      const int start = column % stored.format.block_elements;
      if (bits < 16) place_scales(first[side], second[side], matrix, group, block.scales(start));
#pragma unroll 1
      for (int i = 0; i < 16; ++i) {
        const uint32_t code =
            bits < 16 ? block.code(start + i) ^ flip : to_half(stored.value(row, column + i) / matrix.scale);
        place(words, matrix.codes, i / 2 * 2 + side, i % 2, code);
      }
    }
    for (int i = 0; i < bits; ++i) part.store_word(0, group * bits + i, words[i]);
    if (matrix.scales == Scales::q3_k) part.store_word(scales + 256 + factor_pair_bytes, group, words[2]);
  }
  if (matrix.scales == Scales::none) return;
  if (is_wide(matrix.scales)) {
    part.store(scales, first[0] | first[1] << 16);
    return part.store(scales + 128, uint2{second[0], second[1]}, 4);
  }
  part.store(scales, uint2{first[0], first[1]});
  if (matrix.scales == Scales::q3_k) {
    part.store(scales + 256, byte_permute(second[0], second[1], 0x5410), 4);
  } else if (matrix.scales != Scales::halves) {
    part.store(scales + 256, uint2{second[0], second[1]}, matrix.scales == Scales::half_pairs ? 1 : 4);
  }
}

// What a lane's part of a vector-quantised block holds besides the low bytes of its indices.
struct GridWords {
  uint32_t signs[packed_block_groups];
  uint32_t high;     // bits 8 and 9 of the indices
  uint32_t nibbles;  // n of the scales 2n + 1
  uint32_t rest;  // of IQ1: bit 10 of the indices in the low nibbles; the signs, and IQ1_S's scales, in the high ones
};

// These add the 16 elements from `start` on, and return their low index bytes.
__device__ uint32_t place_quads(GridWords& words, const StoredBlock& block, int start, int group, int side,
                                uint32_t n) {
  uint32_t low = 0;
  words.nibbles |= n << (8 * side + group / 2 * 4);
#pragma unroll 1
  for (int quad = 0; quad < 4; ++quad) {
    const uint32_t row = block.grid_row(start + 4 * quad);
    const uint32_t signs = block.signs(start + 4 * quad) >> quad % 2 * 4;
    low |= row % 256 << 8 * quad;
    words.high |= row / 256 << (8 * quad + 2 * group + side);
    for (int i = 0; i < 4; ++i)
      words.signs[group] |= (signs >> i & 1) << (i % 2 * 16 + 15 - i / 2 - 8 * side - 2 * quad);
  }
  return low;
}

__device__ uint32_t place_octets(GridWords& words, Scales layout, const StoredBlock& block, int start, int group,
                                 int side, uint32_t n) {
  uint32_t low = 0;
  words.nibbles |= n << (16 * side + 4 * group);
#pragma unroll 1
  for (int octet = 2 * side; octet < 2 * side + 2; ++octet) {
    const uint32_t row = block.grid_row(start + octet % 2 * 8);
    const uint32_t signs = block.signs(start + octet % 2 * 8);
    low |= row % 256 << 8 * octet;
    words.high |= row / 256 % 4 << (8 * octet + 2 * group);
    words.rest |= row / 1024 << (8 * octet + group);
    words.rest |= layout == Scales::iq1_s ? (n + signs % 2 * 8) << (16 * side + group / 2 * 8 + 4)
                                          : signs % 2 << (8 * group + 4 + octet);
    uint32_t gray = row / 256 % 2;
    for (int i = 0; i < 8; gray ^= signs >> i++ & 1) {
      words.signs[group] |= (layout == Scales::iq2_s ? signs >> i & 1 : gray) << (4 * i + octet);
    }
  }
  return low;
}

__device__ void write_grid_part(const Stored& stored, const Matrix& matrix, const LanePart& part) {
  const bool quads = matrix.codes == Codes::quads;
  GridWords words{};
  float factors[2] = {};
  for (int group = 0; group < packed_block_groups; ++group) {
    uint32_t low[2] = {};
    const int start = part.first_column % chunk_columns + 16 * group;
    for (int side = 0; side < 2 && part.row(side) < stored.rows; ++side) {
      const StoredBlock block = stored.block(part.row(side), part.first_column);
      const GroupScales scales = block.scales(start);
      const auto n = static_cast<uint32_t>(scales.sub_scale) / 2;
      factors[side] = scales.scale / matrix.scale * scale_gain;
      low[side] = quads ? place_quads(words, block, start, group, side, n)
                        : place_octets(words, matrix.scales, block, start, group, side, n);
    }
    for (int side = 0; quads && side < 2; ++side) part.store_word(0, 2 * group + side, low[side]);
    if (!quads) part.store_word(0, group, low[0] | low[1]);
  }

  const int after = code_bits(matrix.codes) * plane_bytes + factor_pair_bytes;
  part.store(after - factor_pair_bytes, pack_half2(factors[0], factors[1]), 4);
  if (quads) {
    for (int group = 0; group < packed_block_groups; ++group) part.store_word(0, 8 + group, words.signs[group]);
    part.store(after, static_cast<uint16_t>(words.nibbles));
    if (matrix.scales == Scales::iq3_s) part.store(after + 64, words.high);
    return;
  }
  const uint32_t extras[] = {matrix.scales == Scales::iq1_s ? words.rest : words.nibbles, words.high, words.rest};
  const int count = matrix.scale_bytes() % plane_bytes / 128;
  for (int i = 0; i < count; ++i) part.store(after + 128 * i, extras[i]);
  for (int group = 0; matrix.scale_bytes() > plane_bytes && group < packed_block_groups; ++group) {
    // Inverting all bits of an octet keeps its signs. IQ2_XS's free bits are its ninth bits; IQ2_XXS's are its scales.
    const uint32_t scale =
        matrix.scales == Scales::iq2_xxs ? words.nibbles >> (group % 2 * 16 + group / 2 * 8) & 15 : 0;
    part.store_word(after + 128 * count, group, words.signs[group] ^ scale * 0x11111111U);
  }
}

// One warp per packed block.
__global__ void write_packed_blocks(Stored stored, Matrix matrix) {
  begin_kernel();
  const int index = blockIdx.x * (threads / 32) + warp_index();
  const int tile = index / matrix.chunks;
  const int chunk = index % matrix.chunks;
  if (tile >= matrix.tiles()) return;
  const LanePart part{const_cast<std::byte*>(matrix.packed_block(tile, chunk)), tile * tile_rows + lane_index() / 4,
                      chunk * chunk_columns + 64 * (lane_index() % 4)};
  matrix.codebook_kilobytes > 0 ? write_grid_part(stored, matrix, part) : write_scalar_part(stored, matrix, part);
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

Matrix plan_layout(const Weight& weight) {
  const auto [codes, scales] = layout_of(weight.type);
  const Coding coding = coding_of(weight.type);
  return {.rows = weight.rows,
          .chunks = ceil_div(weight.columns, chunk_columns),
          .packed_block_bytes = code_bits(codes) * plane_bytes + scale_bytes(scales),
          .codes = codes,
          .scales = scales,
          .zero = static_cast<uint8_t>(codes == Codes::levels4 ? 128 : coding.zero),
          .codebook_kilobytes = static_cast<uint8_t>(ceil_div(4 * (coding.grid.first + coding.grid.rows), 1024))};
}

void repack(Device& device, const std::byte* bytes, MatrixWeight& weight) {
  const Stored stored{bytes, info(weight.type), weight.rows, weight.columns};
  Matrix& matrix = weight.matrix = plan_layout(weight);
  matrix.scale = choose_scale(device, stored, matrix);
  const int packed_blocks = matrix.tiles() * matrix.chunks;
  weight.memory = device.allocate(matrix.bytes(), weight.name);
  matrix.packed_blocks = weight.memory.get();
  device.launch(write_packed_blocks, {static_cast<unsigned>(ceil_div(packed_blocks, threads / 32)), threads}, stored,
                matrix);
}

}  // namespace silt::cuda
