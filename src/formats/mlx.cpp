#include "formats/mlx.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "tensor/half.h"
#include "tensor/quant/blocks.h"

namespace silt {
namespace {

constexpr int block_elements = 32;
constexpr int64_t task_rows = 64;

using BlockCodes = std::array<uint8_t, block_elements>;

BlockCodes read_codes(const std::byte* stream, int bits) {
  std::array<std::byte, block_elements + sizeof(uint64_t)> padded{};
  std::memcpy(padded.data(), stream, block_elements * bits / 8);
  BlockCodes codes;
  for (int first = 0; first < block_elements; first += 8) {
    uint64_t eight = 0;
    std::memcpy(&eight, &padded[first * bits / 8], sizeof eight);
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i, eight >>= bits) codes[first + i] = eight & ((1U << bits) - 1);
  }
  return codes;
}

// What follows the scale and the bias in a block.
void write_codes(Type type, const BlockCodes& codes, std::byte* out) {
  if (type == Type::affine8) {
    std::memcpy(out, codes.data(), codes.size());
    return;
  }
  if (type == Type::q5_1) {
    uint32_t fifth_bits = 0;
    for (int i = 0; i < block_elements; ++i) fifth_bits |= static_cast<uint32_t>(codes[i] >> 4U) << i;
    std::memcpy(out, &fifth_bits, sizeof fifth_bits);
    out += sizeof fifth_bits;
  }
  std::array<uint8_t, block_elements / 2> nibbles;
  for (size_t i = 0; i < nibbles.size(); ++i) nibbles[i] = (codes[i] & 15U) | codes[i + nibbles.size()] << 4U;
  std::memcpy(out, nibbles.data(), nibbles.size());
}

void write_row(const MlxMatrix& matrix, int64_t row, std::byte* out) {
  const Type type = matrix.type();
  const int block_bytes = info(type).block_bytes;
  std::vector<float> scales(matrix.scales.columns());
  std::vector<float> biases(scales.size());
  dequantize(matrix.scales.type, matrix.scales.row(row), scales);
  dequantize(matrix.biases.type, matrix.biases.row(row), biases);
  const std::byte* stream = matrix.codes.row(row);
  for (size_t group = 0; group < scales.size(); ++group) {
    const std::array<uint16_t, 2> line{to_f16(scales[group]), to_f16(biases[group])};
    for (int column = 0; column < matrix.group; column += block_elements) {
      std::memcpy(out, line.data(), sizeof line);
      write_codes(type, read_codes(stream, matrix.bits), out + sizeof line);
      stream += block_elements * matrix.bits / 8;
      out += block_bytes;
    }
  }
}

}  // namespace

Type MlxMatrix::type() const { return bits <= 4 ? Type::q4_1 : bits == 5 ? Type::q5_1 : Type::affine8; }

std::vector<int64_t> MlxMatrix::shape() const {
  std::vector<int64_t> shape = scales.shape;
  shape.back() *= group;
  return shape;
}

std::vector<uint8_t> MlxMatrix::row_codes(int64_t row) const {
  std::vector<uint8_t> all;
  for (size_t at = 0; at < codes.row_bytes(); at += block_elements * bits / 8) {
    const BlockCodes block = read_codes(codes.row(row) + at, bits);
    all.insert(all.end(), block.begin(), block.end());
  }
  return all;
}

HostTensor MlxMatrix::to_blocks() const {
  const int64_t rows = codes.rows();
  const size_t row_bytes = byte_count(type(), shape().back());
  std::vector<std::byte> bytes(rows * row_bytes);
  static const int threads = usable_cores();
  ThreadPool(threads).run(static_cast<int>((rows + task_rows - 1) / task_rows), [&](int task, int /*thread*/) {
    for (int64_t row = task * task_rows; row < std::min(rows, (task + 1) * task_rows); ++row) {
      write_row(*this, row, &bytes[row * row_bytes]);
    }
  });
  for (const HostTensor* part : {&codes, &scales, &biases}) part->evict(part->bytes);
  return make_tensor(codes.name, type(), shape(), std::move(bytes));
}

MlxMatrix read_mlx_matrix(const ModelFile& file, std::string_view name) {
  const std::string_view module = name.substr(0, name.rfind('.'));
  const auto key = [&](std::string_view setting) {
    const std::string own = text("quantization.{}.{}", module, setting);
    return file.metadata.has(own) ? own : text("quantization.{}", setting);
  };
  // A module with its own quantisation config does not inherit the model's mode.
  const std::string mode = key("bits") == "quantization.bits" ? key("mode") : text("quantization.{}.mode", module);
  if (file.metadata.has(mode) && file.metadata.string(mode) != "affine") {
    fail("{}: MLX's quantisation mode '{}' is not supported; use a folder in the affine mode", file.path.string(),
         printable(file.metadata.string(mode)));
  }
  const int64_t bits = file.metadata.integer(key("bits"));
  const int64_t group = file.metadata.integer(key("group_size"));
  if (bits < 2 || bits > 8 || bits == 7 || (group != 32 && group != 64 && group != 128)) {
    fail("{}: {} has {} bits in groups of {}; silt reads 2 to 6 or 8 bits in groups of 32, 64 or 128",
         file.path.string(), name, bits, group);
  }

  MlxMatrix matrix{file.packed_u32.find(name)->second, file.tensor(text("{}.scales", module)),
                   file.tensor(text("{}.biases", module)), static_cast<int>(bits), static_cast<int>(group)};
  std::vector<int64_t> words = matrix.scales.shape;
  if (!words.empty()) words.back() *= group * bits / 32;
  if (words.size() < 2 || words != matrix.codes.shape || matrix.biases.shape != matrix.scales.shape) {
    fail("{}: the shapes of {}, its scales and its biases do not fit {} bits in groups of {}, as config.json has them",
         file.path.string(), name, bits, group);
  }
  return matrix;
}

}  // namespace silt
