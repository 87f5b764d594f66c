#include "backend/mlx/weights.h"

#include <mlx/ops.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/mlx/mlx_backend.h"
#include "tensor/half.h"
#include "tensor/quant/blocks.h"
#include "tensor/quant/stored_block.h"

namespace silt::mlx {
namespace {

constexpr int task_rows = 64;
constexpr size_t bytes_between_evictions = size_t{64} << 20;

constexpr int padding_columns = 16;

// How MLX holds a type: a Block's code is `lowest` + `step` * MLX's. For non-linear codes this is the least-squares
// line.
struct CodeRange {
  int bits;
  float lowest = 0;
  float step = 1;
};

CodeRange code_range(Type type) {
  switch (type) {
    case Type::q2_k:
      return {2};
    case Type::iq1_s:
      return {2, -8, 8};  // and an offset of 1 or -1, which a group shares
    case Type::iq2_xxs:
      return {3, -42.393F, 16.957F};
    case Type::iq3_xxs:
      return {4, -30.2F, 4.027F};
    case Type::iq3_s:
      return {4, -15, 2};
    case Type::q4_0:
      return {4, -8};
    case Type::q4_1:
    case Type::q4_k:
    case Type::mxfp4:
    case Type::nvfp4:
    case Type::nvfp4_scaled:
      return {4};
    case Type::q5_0:
      return {5, -16};
    case Type::q5_1:
    case Type::q5_k:
      return {5};
    case Type::iq4_nl:
    case Type::iq4_xs:
      return {6, -127.719F, 3.93F};
    case Type::iq1_m:
    case Type::iq2_xs:
    case Type::iq2_s:
    case Type::q3_k:
      return {6};
    default:
      return {8, -128};
  }
}

bool is_fp4(Type type) { return coding_of(type).levels == &fp4_levels; }

// MLX's smallest affine group is 32.
bool is_requantized(Type type) { return coding_of(type).group == 16 && mlx_rounds(type); }

// MLX's code for each of a Block's, as an unsigned byte.
using CodeTable = std::array<uint8_t, 256>;

CodeTable code_table(Type type) {
  const auto [bits, lowest, step] = code_range(type);
  CodeTable table{};
  for (int code = -128; code < 128; ++code) {
    table[static_cast<uint8_t>(code)] = is_fp4(type) ? std::ranges::find(fp4_levels, code) - fp4_levels.begin()
                                                     : std::lround((static_cast<float>(code) - lowest) / step);
  }
  return table;
}

// Blocks that came from an MLX folder repeat their scale and bias throughout the group that they had there.
int group_of(const HostTensor& tensor) {
  if (tensor.type == Type::q6_k) return 64;  // in 8 bits, it is precise enough
  if (is_fp4(tensor.type)) return coding_of(tensor.type).group;
  if (tensor.type != Type::q4_1 && tensor.type != Type::q5_1 && tensor.type != Type::affine8) return 32;
  const size_t size = info(tensor.type).block_bytes;
  size_t blocks = tensor.columns() % 128 == 0 ? 4 : tensor.columns() % 64 == 0 ? 2 : 1;
  for (size_t block = 1; blocks > 1 && block * size < tensor.bytes.size(); ++block) {
    const std::byte* start = &tensor.bytes[block * size];
    while (block % blocks != 0 && std::memcmp(start, start - size, 4) != 0) blocks /= 2;
  }
  return static_cast<int>(32 * blocks);
}

array allocate(int rows, int columns, mx::Dtype type) {
  return array(mx::allocator::malloc(static_cast<size_t>(rows) * columns * type.size()), {rows, columns}, type);
}

// Returns the value as it was stored.
float store(array& to, int row, int column, float value) {
  const size_t at = static_cast<size_t>(row) * to.shape(1) + column;
  if (to.dtype() == mx::float32) return to.data<float>()[at] = value;
  return from_f16(to.data<uint16_t>()[at] = to_f16(value));
}

// As a byte: E8M0 or E4M3. A Block has half of it.
void store_fp4_scale(Matrix& matrix, int row, int column, float half) {
  const int code = matrix.type == Type::mxfp4 ? std::ilogb(half) + 128 : to_f16(half / 128) >> 7;
  matrix.scales->data<uint8_t>()[static_cast<size_t>(row) * matrix.scales->shape(1) + column] = code;
}

void keep_codes(const HostTensor& tensor, const CodeTable& table, int row, Matrix& matrix, std::span<uint8_t> codes) {
  const TypeInfo& format = info(tensor.type);
  const auto [bits, lowest, step] = code_range(tensor.type);
  const std::byte* bytes = tensor.row(row);
  const int group = matrix.is_padded() ? padding_columns : matrix.group;  // without its padding
  Block block{};
  for (int column = 0; column < matrix.columns; column += format.block_elements, bytes += format.block_bytes) {
    unpack_block(tensor.type, bytes, block);
    for (int first = 0; first < format.block_elements; first += padding_columns) {
      uint8_t* held = &codes[(column + first) * (matrix.group / group)];
      for (int i = 0; i < padding_columns; ++i) held[i] = table[static_cast<uint8_t>(block.codes[first + i])];
    }
    for (int i = 0; i < format.block_elements && column % group == 0; i += group) {
      if (is_fp4(tensor.type)) {
        store_fp4_scale(matrix, row, (column + i) / group, block.group_scales[i / 16]);
        continue;
      }
      const float offset = tensor.type != Type::iq1_s ? 0 : (block.codes[i] & 7) == 1 ? 1 : -1;
      const float scale = block.scale * block.group_scales[i / 16];
      const float minimum = block.minimum * static_cast<float>(block.group_minimums[i / 16]);
      store(*matrix.scales, row, (column + i) / group, scale * step);
      store(*matrix.biases, row, (column + i) / group, scale * (lowest + offset) - minimum);
    }
  }
  if (matrix.row_scales) store(*matrix.row_scales, row, 0, block.scale);
}

void requantize(std::span<const float> values, int row, Matrix& matrix, std::span<uint8_t> codes) {
  const auto largest_code = static_cast<float>((1 << matrix.bits) - 1);
  for (int column = 0; column < matrix.columns; column += matrix.group) {
    const auto [low, high] = std::ranges::minmax(values.subspan(column, matrix.group));
    const float bias = store(*matrix.biases, row, column / matrix.group, low);
    const float scale = store(*matrix.scales, row, column / matrix.group, (high - bias) / largest_code);
    const float inverse = 1 / scale;
    for (int i = column; i < column + matrix.group; ++i) {
      const float code = (values[i] - bias) * inverse + 0.5F;  // NaN in a group of equal values
      codes[i] = static_cast<uint8_t>(code > 0 ? std::min(code, largest_code) : 0);
    }
  }
}

// As one little-endian stream of bits.
void pack_codes(std::span<const uint8_t> codes, int bits, uint32_t* words) {
  uint64_t pending = 0;
  int count = 0;
  for (const uint64_t code : codes) {
    pending |= code << count;
    count += bits;
    if (count < 32) continue;
    *words++ = static_cast<uint32_t>(pending);
    pending >>= 32U;
    count -= 32;
  }
}

void convert_rows(const HostTensor& tensor, int begin, int end, Matrix& matrix) {
  std::vector<float> values(matrix.columns);
  std::vector<uint8_t> codes(matrix.padded_columns());
  const CodeTable table = code_table(tensor.type);
  array& elements = *matrix.elements;
  for (int row = begin; row < end; ++row) {
    if (!is_packed(tensor.type)) {
      dequantize(tensor.type, tensor.row(row), values);
      for (int column = 0; column < matrix.columns; ++column) store(elements, row, column, values[column]);
      continue;
    }
    if (is_requantized(tensor.type)) {
      dequantize(tensor.type, tensor.row(row), values);
      requantize(values, row, matrix, codes);
    } else {
      keep_codes(tensor, table, row, matrix, codes);
    }
    pack_codes(codes, matrix.bits, elements.data<uint32_t>() + static_cast<size_t>(row) * elements.shape(1));
  }
}

void convert(const HostTensor& tensor, mx::Dtype operand, ThreadPool& pool, Matrix& matrix) {
  if (is_packed(tensor.type)) {
    matrix.bits = code_range(tensor.type).bits;
    matrix.group = group_of(tensor);
    matrix.elements = allocate(matrix.rows, matrix.padded_columns() / 32 * matrix.bits, mx::uint32);
    const int groups = matrix.padded_columns() / matrix.group;
    matrix.scales = allocate(matrix.rows, groups, is_fp4(tensor.type) ? mx::uint8 : operand);
    if (!is_fp4(tensor.type)) matrix.biases = allocate(matrix.rows, groups, operand);
    if (tensor.type == Type::nvfp4_scaled) matrix.row_scales = allocate(matrix.rows, 1, mx::float32);
  } else {
    matrix.elements = allocate(matrix.rows, matrix.columns, operand);
  }
  const auto batch = static_cast<int>(bytes_between_evictions / tensor.row_bytes() + 1);
  for (int first = 0; first < matrix.rows; first += batch) {
    const int count = std::min(batch, matrix.rows - first);
    pool.run((count + task_rows - 1) / task_rows, [&](int task, int /*thread*/) {
      convert_rows(tensor, first + task * task_rows, first + std::min(count, (task + 1) * task_rows), matrix);
    });
    tensor.evict({tensor.row(first), tensor.row(first + count)});
  }
}

array with_width(const array& x, const array& like, int width) {
  mx::Shape shape = like.shape();
  shape.back() = width;
  return mx::reshape(x, std::move(shape));
}

}  // namespace

array Matrix::pad_columns(const array& x) const {
  if (!is_padded()) return x;
  const array groups = mx::reshape(x, {-1, padding_columns});
  return with_width(mx::pad(groups, {{0, 0}, {0, padding_columns}}), x, padded_columns());
}

array Matrix::unpad_columns(const array& x) const {
  return is_padded() ? with_width(mx::split(mx::reshape(x, {-1, 2 * padding_columns}), 2, 1)[0], x, columns) : x;
}

std::unique_ptr<Matrix> load_matrix(const HostTensor& tensor, Use use, mx::Dtype operand, ThreadPool& pool) {
  auto matrix = describe<Matrix>(tensor);
  if (use == Use::parameters) {
    matrix->values = tensor.to_floats();
    matrix->elements = make_array(matrix->values, {matrix->rows * matrix->columns});
  } else if (use == Use::gather) {
    matrix->table = tensor;
  } else {
    convert(tensor, operand, pool, *matrix);
  }
  return matrix;
}

}  // namespace silt::mlx
