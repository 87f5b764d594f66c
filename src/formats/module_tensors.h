// The tensors and settings of one quantised matrix of a folder, checked as they are asked for.
#pragma once

#include <initializer_list>

#include "formats/lazy_tensor.h"

namespace silt {

// A tensor of any safetensors type, as a matrix: its leading dimensions are joined.
struct RawMatrix {
  HostTensor stored;  // its `type` counts only for the float types
  std::string dtype;
  int64_t rows = 0;
  int64_t columns = 0;
  int element_bytes = 0;

  int64_t row_bytes() const { return columns * element_bytes; }
  const std::byte* at(int64_t row, int64_t column = 0) const {
    return stored.bytes.data() + row * row_bytes() + column * element_bytes;
  }
};

// A scale for each tile of a matrix, or of each matrix in a stack.
class ScaleGrid {
 public:
  // A tile is the first of `tiles` (rows, columns) that fits, or else divides the matrix evenly. U8 scales are E8M0.
  ScaleGrid(RawMatrix scales, const std::vector<int64_t>& shape, std::span<const std::array<int64_t, 2>> tiles);

  bool fits() const { return tile_rows_ > 0 && tile_columns_ > 0; }
  int64_t tile_columns() const { return tile_columns_; }
  std::vector<float> row(int64_t row) const;  // the scales along a row of the weights

 private:
  RawMatrix scales_;
  int64_t matrix_rows_;
  int64_t grid_rows_ = 1;  // for each matrix
  int64_t grid_columns_ = 1;
  int64_t tile_rows_ = 0;
  int64_t tile_columns_ = 0;
};

class ModuleTensors {
 public:
  // `weight` is the name that the matrix would have as floats.
  ModuleTensors(const ModelFile& file, std::string_view weight);

  const std::string& name() const { return weight_; }
  const ModelFile& file() const { return file_; }

  // A part is named by what follows the module's name, as in "qweight" or "weight_scale".
  bool has(std::string_view part) const { return file_.has(name_of(part)); }
  std::string dtype(std::string_view part) const;  // empty if it is missing
  RawMatrix read(std::string_view part, std::initializer_list<std::string_view> dtypes);
  RawMatrix read_floats(std::string_view part) { return read(part, {"F32", "F16", "BF16"}); }
  ScaleGrid read_scales(std::string_view part, const std::vector<int64_t>& shape);

  // The key of a setting in quantization_config, wherever the config has that object.
  std::string key(std::string_view setting) const { return settings_ + std::string(setting); }
  std::string string_or(std::string_view setting, std::string_view missing) const;
  int64_t integer_or(std::string_view setting, int64_t missing) const;
  bool flag(std::string_view setting) const;

  // The keys that begin and end so, as in ("config_groups.", ".weights.num_bits").
  std::vector<std::string> keys(std::string_view start, std::string_view end = "") const;

  // Made from the parts that were read.
  LazyTensor result(Type type, std::vector<int64_t> shape, std::function<void(int64_t, std::byte*)> write_row) const;

  [[noreturn]] void refuse(const std::string& cause) const;
  void expect_fit(bool fits) const;

 private:
  std::string name_of(std::string_view part) const;

  const ModelFile& file_;
  std::string weight_;
  std::string settings_ = "quantization_config.";
  std::vector<HostTensor> sources_;
};

}  // namespace silt
