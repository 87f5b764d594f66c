#include "backend/mlx/weights.h"

#include <mlx/ops.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/mlx/mlx_backend.h"
#include "tensor/half.h"
#include "tensor/quant/blocks.h"

namespace silt::mlx {
namespace {

constexpr int task_rows = 64;
constexpr size_t bytes_between_evictions = size_t{64} << 20;

constexpr int requantized_group = 64;
constexpr int padding_columns = 16;

// A Block's code is `lowest` + `step` * MLX's.
struct CodeRange {
  int bits;
  int lowest = 0;
  int step = 1;
};

CodeRange code_range(Type type) {
  if (type == Type::q2_k) return {2};
  if (type == Type::q4_0) return {4, -8};
  if (type == Type::q5_0) return {5, -16};
  if (type == Type::iq3_s) return {4, -15, 2};
  if (type == Type::q4_1 || type == Type::q4_k) return {4};
  if (type == Type::q5_1 || type == Type::q5_k) return {5};
  return {8, -128};
}

// Blocks that came from an MLX folder repeat their scale and bias throughout the group that they had there.
int group_of(const HostTensor& tensor) {
  if (mlx_rounds(tensor.type)) return requantized_group;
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

void keep_codes(const HostTensor& tensor, int row, Matrix& matrix, std::span<uint8_t> codes) {
  const TypeInfo& format = info(tensor.type);
  const auto [bits, lowest, step] = code_range(tensor.type);
  const std::byte* bytes = tensor.row(row);
  const int group = matrix.is_padded() ? padding_columns : matrix.group;  // without its padding
  Block block{};
  for (int column = 0; column < matrix.columns; column += format.block_elements, bytes += format.block_bytes) {
    unpack_block(tensor.type, bytes, block);
    for (int first = 0; first < format.block_elements; first += padding_columns) {
      uint8_t* held = &codes[(column + first) * (matrix.group / group)];
      for (int i = 0; i < padding_columns; ++i) held[i] = (block.codes[first + i] - lowest) >> (step - 1);
    }
    for (int i = 0; i < format.block_elements && column % group == 0; i += group) {
      const float scale = block.scale * static_cast<float>(block.group_scales[i / 16]);
      const float minimum = block.minimum * static_cast<float>(block.group_minimums[i / 16]);
      store(*matrix.scales, row, (column + i) / group, scale * static_cast<float>(step));
      store(*matrix.biases, row, (column + i) / group, scale * static_cast<float>(lowest) - minimum);
    }
  }
}

void requantize(std::span<const float> values, int row, Matrix& matrix, std::span<uint8_t> codes) {
  constexpr float largest_code = 255;
  for (int column = 0; column < matrix.columns; column += requantized_group) {
    const auto [low, high] = std::ranges::minmax(values.subspan(column, requantized_group));
    const float bias = store(*matrix.biases, row, column / requantized_group, low);
    const float scale = store(*matrix.scales, row, column / requantized_group, (high - bias) / largest_code);
    const float inverse = 1 / scale;
    for (int i = column; i < column + requantized_group; ++i) {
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
  array& elements = *matrix.elements;
  for (int row = begin; row < end; ++row) {
    if (!is_packed(tensor.type)) {
      dequantize(tensor.type, tensor.row(row), values);
      for (int column = 0; column < matrix.columns; ++column) store(elements, row, column, values[column]);
      continue;
    }
    if (mlx_rounds(tensor.type)) {
      dequantize(tensor.type, tensor.row(row), values);
      requantize(values, row, matrix, codes);
    } else {
      keep_codes(tensor, row, matrix, codes);
    }
    pack_codes(codes, matrix.bits, elements.data<uint32_t>() + static_cast<size_t>(row) * elements.shape(1));
  }
}

void convert(const HostTensor& tensor, mx::Dtype operand, ThreadPool& pool, Matrix& matrix) {
  if (is_packed(tensor.type)) {
    matrix.bits = code_range(tensor.type).bits;
    matrix.group = group_of(tensor);
    matrix.elements = allocate(matrix.rows, matrix.padded_columns() / 32 * matrix.bits, mx::uint32);
    matrix.scales = allocate(matrix.rows, matrix.padded_columns() / matrix.group, operand);
    matrix.biases = allocate(matrix.rows, matrix.padded_columns() / matrix.group, operand);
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
