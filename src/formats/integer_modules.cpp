#include "formats/integer_modules.h"

#include <strings.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "tensor/quant/blocks.h"
#include "tensor/quant/quantize.h"

namespace silt {
namespace {

constexpr int word_bits = 32;

struct IntegerMatrix {
  std::vector<int64_t> shape;
  int bits = 0;
  int64_t group = 0;       // columns; the last group may be shorter
  bool symmetric = false;  // every zero point is 2^(bits - 1)
  std::function<void(int64_t row, std::span<uint8_t>)> read_codes;
  std::function<std::vector<float>(int64_t row)> scales;
  std::function<int(int64_t row, int64_t group)> zero_point;  // unset if the file has none
  std::optional<RawMatrix> group_indices;                     // by column
  bool reordered = false;                                     // the indices are not column / group
};

uint32_t word_at(const std::byte* bytes) {
  uint32_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// One code of a bit stream whose words lie `stride` bytes apart.
int code_at(const std::byte* first_word, int64_t stride, int bits, int64_t index) {
  const std::byte* at = first_word + index * bits / word_bits * stride;
  const auto shift = static_cast<int>(index * bits % word_bits);
  const uint64_t next = shift + bits > word_bits ? word_at(at + stride) : 0;
  return static_cast<int>((next << word_bits | word_at(at)) >> shift & ((1U << bits) - 1));
}

// GPTQ and AWQ store [groups, rows].
std::vector<float> float_column(const RawMatrix& matrix, int64_t column) {
  std::vector<std::byte> bytes(matrix.rows * matrix.element_bytes);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    std::memcpy(&bytes[row * matrix.element_bytes], matrix.at(row, column), matrix.element_bytes);
  }
  std::vector<float> values(matrix.rows);
  dequantize(matrix.stored.type, bytes.data(), values);
  return values;
}

// A module may have another size than the config's.
int64_t group_size(const ModuleTensors& module, int64_t columns, int64_t groups) {
  const int64_t stated = module.integer_or("group_size", -1);
  if (stated > 0 && (columns - 1) / stated + 1 == groups) return stated;
  module.expect_fit(columns % groups == 0);
  return columns / groups;
}

int64_t group_of_column(const IntegerMatrix& matrix, int64_t column) {
  return matrix.reordered ? word_at(matrix.group_indices->at(0, column)) : column / matrix.group;
}

void check_group_indices(const IntegerMatrix& matrix, size_t groups, const std::string& name) {
  for (int64_t column = 0; column < matrix.shape.back(); ++column) {
    const uint32_t index = word_at(matrix.group_indices->at(0, column));
    if (index >= groups || index != group_of_column(matrix, column)) {
      fail("{} has a g_idx that does not fit its groups and config.json's desc_act", name);
    }
  }
}

LazyTensor to_blocks(const ModuleTensors& module, const IntegerMatrix& matrix) {
  if (matrix.bits < 2 || matrix.bits > 8) module.refuse(text("it has {} bits; silt reads 2 to 8", matrix.bits));
  const bool keeps_codes = !matrix.reordered && matrix.group % small_block_elements == 0;
  const Type type = keeps_codes ? integer_block_type(matrix.bits, matrix.symmetric) : Type::q8_0;
  const std::string name = text("{}: {}", module.file().path.string(), module.name());
  return module.result(type, matrix.shape, [=](int64_t row, std::byte* out) {
    const int middle = 1 << (matrix.bits - 1);
    const std::vector<float> scales = matrix.scales(row);
    std::vector<int> zeros(scales.size(), middle);
    for (int64_t group = 0; matrix.zero_point && group < std::ssize(zeros); ++group) {
      zeros[group] = matrix.zero_point(row, group);
      if (matrix.symmetric && zeros[group] != middle) fail("{} is not symmetric, though config.json says so", name);
    }
    if (matrix.group_indices && row == 0) check_group_indices(matrix, scales.size(), name);
    std::vector<uint8_t> codes(matrix.shape.back());
    matrix.read_codes(row, codes);
    if (!keeps_codes) {
      std::vector<float> values(codes.size());
      for (int64_t column = 0; column < std::ssize(codes); ++column) {
        const int64_t group = std::min(group_of_column(matrix, column), std::ssize(scales) - 1);
        values[column] = scales[group] * static_cast<float>(codes[column] - zeros[group]);
      }
      return quantize(type, values, out);
    }
    if (const int shift = zero_code(type) - middle; shift > 0) {
      for (uint8_t& code : codes) code += shift;
    }
    const int block_bytes = info(type).block_bytes;
    for (int64_t column = 0; column < std::ssize(codes); column += small_block_elements, out += block_bytes) {
      const int64_t group = column / matrix.group;
      pack_small_block(type, scales[group], -scales[group] * static_cast<float>(zeros[group]), &codes[column], out);
    }
  });
}

// From weight_shape, which the preview of a download has as zeros, or else from the config.
int packed_code_width(ModuleTensors& module, int64_t words) {
  if (module.has("weight_shape")) {
    const RawMatrix shape = module.read("weight_shape", {"I64", "I32"});
    const int64_t columns = word_at(shape.at(0, shape.columns - 1));
    if (columns > 0) return static_cast<int>(std::min<int64_t>(words * word_bits / columns, word_bits));
  }
  std::set<int64_t> widths;
  for (const std::string& key : module.keys("config_groups.", ".weights.num_bits")) {
    widths.insert(module.file().metadata.integer(key));
  }
  if (widths.size() != 1) {
    throw UnknownCodeWidth(text("{}: {} has no valid weight_shape", module.file().path.string(), module.name()));
  }
  return static_cast<int>(std::clamp<int64_t>(*widths.begin(), 1, word_bits));
}

}  // namespace

Type integer_block_type(int bits, bool symmetric) {
  if (symmetric) return bits <= 4 ? Type::q4_0 : bits == 5 ? Type::q5_0 : Type::q8_0;
  return bits <= 4 ? Type::q4_1 : bits == 5 ? Type::q5_1 : Type::affine8;
}

void unpack_codes(const std::byte* stream, int bits, std::span<uint8_t> codes) {
  const std::byte* const end = stream + codes.size() * bits / 8;
  for (size_t first = 0; first < codes.size(); first += 8, stream += bits) {
    uint64_t eight = 0;
    end - stream >= 8 ? std::memcpy(&eight, stream, 8) : std::memcpy(&eight, stream, bits);
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i, eight >>= bits) codes[first + i] = eight & ((1U << bits) - 1);
  }
}

LazyTensor read_gptq(ModuleTensors& module) {
  const std::string layout = module.string_or("checkpoint_format", module.string_or("format", "gptq"));
  if (layout != "gptq" && layout != "gptq_v2") {
    module.refuse(text("GPTQ's format '{}' is not supported, only gptq and gptq_v2", printable(layout)));
  }
  const RawMatrix words = module.read("qweight", {"I32"});
  const RawMatrix zeros = module.read("qzeros", {"I32"});
  const RawMatrix scales = module.read_floats("scales");
  const int64_t rows = words.columns;
  const int64_t width = zeros.columns * word_bits / rows;
  module.expect_fit(scales.columns == rows && zeros.rows == scales.rows && width > 0 && width <= word_bits / 2);
  const auto bits = static_cast<int>(width);
  const int64_t columns = words.rows * word_bits / bits;
  IntegerMatrix matrix{{rows, columns}, bits, group_size(module, columns, scales.rows)};
  matrix.read_codes = [=](int64_t row, std::span<uint8_t> codes) {
    std::vector<uint32_t> stream(words.rows);
    for (int64_t at = 0; at < words.rows; ++at) stream[at] = word_at(words.at(at, row));
    unpack_codes(reinterpret_cast<const std::byte*>(stream.data()), bits, codes);
  };
  matrix.scales = [=](int64_t row) { return float_column(scales, row); };
  matrix.zero_point = [=, stored_less = layout == "gptq" ? 1 : 0](int64_t row, int64_t group) {
    return code_at(zeros.at(group), sizeof(uint32_t), bits, row) + stored_less;
  };
  matrix.symmetric = module.flag("sym");
  for (int64_t row = 0; matrix.symmetric && row < std::min<int64_t>(rows, 64); ++row) {  // `dynamic` may overrule it
    matrix.symmetric = matrix.zero_point(row, 0) == 1 << (bits - 1);
  }
  if (module.has("g_idx")) {
    matrix.group_indices = module.read("g_idx", {"I32"});
    module.expect_fit(matrix.group_indices->columns == columns);
    matrix.reordered = module.flag("desc_act") && !module.flag("static_groups") && scales.rows > 1;
  }
  return to_blocks(module, matrix);
}

LazyTensor read_awq(ModuleTensors& module) {
  const std::string layout = module.string_or("version", "gemm");
  if (strcasecmp(layout.c_str(), "gemm") != 0 || module.integer_or("bits", 4) != 4) {
    module.refuse(text("AWQ is supported with 4 bits in the version gemm, and this has {} in {}",
                       module.integer_or("bits", 4), printable(layout)));
  }
  const RawMatrix words = module.read("qweight", {"I32"});
  const RawMatrix zeros = module.read("qzeros", {"I32"});
  const RawMatrix scales = module.read_floats("scales");
  module.expect_fit(scales.columns == 8 * words.columns && zeros.columns == words.columns && zeros.rows == scales.rows);
  const auto shift_of = [](int64_t row) { return 4 * (row % 8 / 2 + row % 2 * 4); };  // even rows first
  IntegerMatrix matrix{{scales.columns, words.rows}, 4, group_size(module, words.rows, scales.rows)};
  matrix.read_codes = [=](int64_t row, std::span<uint8_t> codes) {
    const int64_t shift = shift_of(row);
    const int64_t stride = words.row_bytes();
    const std::byte* word = words.at(0, row / 8);
    for (size_t column = 0; column < codes.size(); ++column)
      codes[column] = word_at(word + column * stride) >> shift & 15U;
  };
  matrix.scales = [=](int64_t row) { return float_column(scales, row); };
  matrix.zero_point = [=](int64_t row, int64_t group) {
    return static_cast<int>(word_at(zeros.at(group, row / 8)) >> shift_of(row) & 15U);
  };
  return to_blocks(module, matrix);
}

LazyTensor read_packed_integers(ModuleTensors& module) {
  const RawMatrix words = module.read("weight_packed", {"I32"});
  const int bits = packed_code_width(module, words.columns);
  module.expect_fit(bits > 0 && words.stored.shape.size() >= 2 && words.columns % bits == 0);
  IntegerMatrix matrix{words.stored.shape, bits};
  matrix.shape.back() = words.columns * word_bits / bits;
  const ScaleGrid scales = module.read_scales("weight_scale", matrix.shape);
  matrix.group = scales.tile_columns();
  matrix.symmetric = !module.has("weight_zero_point");
  matrix.read_codes = [=](int64_t row, std::span<uint8_t> codes) { unpack_codes(words.at(row), bits, codes); };
  matrix.scales = [=](int64_t row) { return scales.row(row); };
  if (!matrix.symmetric) {
    const RawMatrix zeros = module.read("weight_zero_point", {"I32"});
    module.expect_fit(zeros.columns == (matrix.shape.back() - 1) / matrix.group + 1 &&
                      zeros.rows == (words.rows * bits + word_bits - 1) / word_bits);
    matrix.zero_point = [=](int64_t row, int64_t group) {
      return code_at(zeros.at(0, group), zeros.row_bytes(), bits, row);
    };
  }
  return to_blocks(module, matrix);
}

LazyTensor read_int8(ModuleTensors& module) {
  const auto unsigned_code = [](const std::byte* code) { return static_cast<uint8_t>(*code ^ std::byte{128}); };
  const RawMatrix bytes = module.read("weight", {"I8"});
  const ScaleGrid scales = module.read_scales("weight_scale", bytes.stored.shape);
  IntegerMatrix matrix{bytes.stored.shape, 8, scales.tile_columns(), !module.has("weight_zero_point")};
  matrix.read_codes = [=](int64_t row, std::span<uint8_t> codes) {
    for (const std::byte* stored = bytes.at(row); uint8_t& code : codes) code = unsigned_code(stored++);
  };
  matrix.scales = [=](int64_t row) { return scales.row(row); };
  if (!matrix.symmetric) {
    const RawMatrix zeros = module.read("weight_zero_point", {"I8"});
    module.expect_fit(zeros.columns == (bytes.columns - 1) / matrix.group + 1 &&
                      (zeros.rows == 1 || zeros.rows == bytes.rows));
    matrix.zero_point = [=](int64_t row, int64_t group) { return unsigned_code(zeros.at(row % zeros.rows, group)); };
  }
  return to_blocks(module, matrix);
}

}  // namespace silt
