#include "formats/module_tensors.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "tensor/quant/blocks.h"
#include "tensor/quant/quantize.h"

namespace silt {
namespace {

constexpr std::string_view weight_part = "weight";

int64_t tiles_along(int64_t size, int64_t tile) { return size / tile + (size % tile != 0 ? 1 : 0); }

int element_bytes_of(std::string_view dtype) {
  return dtype.ends_with("64") ? 8 : dtype.ends_with("32") ? 4 : dtype.ends_with("16") ? 2 : 1;
}

}  // namespace

ScaleGrid::ScaleGrid(RawMatrix scales, const std::vector<int64_t>& shape, std::span<const std::array<int64_t, 2>> tiles)
    : scales_(std::move(scales)), matrix_rows_(shape[shape.size() - 2]) {
  const int64_t matrices = HostTensor{.shape = shape}.rows() / matrix_rows_;
  const int64_t count = scales_.rows * scales_.columns;
  if (scales_.stored.shape.size() == shape.size()) grid_columns_ = scales_.columns;
  if (count % (matrices * grid_columns_) != 0) return;
  grid_rows_ = count / (matrices * grid_columns_);
  for (const auto [rows, columns] : tiles) {
    if (tiles_along(matrix_rows_, rows) != grid_rows_ || tiles_along(shape.back(), columns) != grid_columns_) continue;
    tile_rows_ = rows;
    tile_columns_ = columns;
    return;
  }
  if (matrix_rows_ % grid_rows_ == 0) tile_rows_ = matrix_rows_ / grid_rows_;
  if (shape.back() % grid_columns_ == 0) tile_columns_ = shape.back() / grid_columns_;
}

std::vector<float> ScaleGrid::row(int64_t row) const {
  const int64_t grid_row = row / matrix_rows_ * grid_rows_ + row % matrix_rows_ / tile_rows_;
  const std::byte* bytes = scales_.at(0, grid_row * grid_columns_);
  std::vector<float> scales(grid_columns_);
  if (scales_.element_bytes > 1) {
    dequantize(scales_.stored.type, bytes, scales);
  } else {
    for (float& scale : scales) scale = std::ldexp(1.0F, static_cast<int>(*bytes++) - 127);
  }
  return scales;
}

ModuleTensors::ModuleTensors(const ModelFile& file, std::string_view weight) : file_(file), weight_(weight) {
  if (keys("").empty()) settings_ = "text_config.quantization_config.";
}

// Stacked experts have no ".weight" in their names.
std::string ModuleTensors::name_of(std::string_view part) const {
  if (part.starts_with(weight_part)) return weight_ + std::string(part.substr(weight_part.size()));
  return weight_.substr(0, weight_.ends_with(".weight") ? weight_.rfind('.') : weight_.size()) + "." +
         std::string(part);
}

std::string ModuleTensors::dtype(std::string_view part) const {
  const std::string name = name_of(part);
  if (const auto found = file_.unreadable.find(name); found != file_.unreadable.end()) return found->second.type_name;
  return file_.has(name) ? std::string(info(file_.tensor(name).type).name) : "";
}

RawMatrix ModuleTensors::read(std::string_view part, std::initializer_list<std::string_view> dtypes) {
  const std::string name = name_of(part);
  const std::string found = dtype(part);
  if (found.empty()) fail("{} lacks the tensor {}", file_.path.string(), name);
  if (std::ranges::count(dtypes, found) == 0) refuse(text("its {} is {}, and not {}", part, found, *dtypes.begin()));
  const auto opaque = file_.unreadable.find(name);
  const HostTensor& stored = opaque != file_.unreadable.end() ? opaque->second.stored : file_.tensor(name);
  checked_byte_count(stored, file_.path.string());
  RawMatrix matrix{stored, found, stored.rows(), stored.columns(), element_bytes_of(found)};
  if (stored.bytes.empty() || matrix.rows * matrix.row_bytes() != std::ssize(stored.bytes)) {
    fail("{} is damaged: the tensor {} is empty, or has a size that its shape denies", file_.path.string(), name);
  }
  sources_.push_back(stored);
  return matrix;
}

ScaleGrid ModuleTensors::read_scales(std::string_view part, const std::vector<int64_t>& shape) {
  expect_fit(shape.size() >= 2);
  std::vector<std::string> listed = keys("config_groups.", ".weights.block_structure");
  std::ranges::copy(keys("weight_block_size"), std::back_inserter(listed));
  std::vector<std::array<int64_t, 2>> tiles;
  for (const std::string& setting : listed) {
    const std::vector<int64_t> sizes = file_.metadata.integers(setting);
    if (sizes.size() == 2 && sizes[0] > 0 && sizes[1] > 0) tiles.push_back({sizes[0], sizes[1]});
  }
  ScaleGrid grid(read(part, {"F32", "F16", "BF16", "U8", "F8_E8M0"}), shape, tiles);
  expect_fit(grid.fits());
  return grid;
}

std::string ModuleTensors::string_or(std::string_view setting, std::string_view missing) const {
  return file_.metadata.has(key(setting)) ? file_.metadata.string(key(setting)) : std::string(missing);
}

int64_t ModuleTensors::integer_or(std::string_view setting, int64_t missing) const {
  return file_.metadata.has(key(setting)) ? file_.metadata.integer(key(setting)) : missing;
}

bool ModuleTensors::flag(std::string_view setting) const {
  return file_.metadata.has(key(setting)) && file_.metadata.flag(key(setting));
}

std::vector<std::string> ModuleTensors::keys(std::string_view start, std::string_view end) const {
  const std::string prefix = key(start);
  const auto& entries = file_.metadata.entries;
  std::vector<std::string> found;
  for (auto at = entries.lower_bound(prefix); at != entries.end() && at->first.starts_with(prefix); ++at) {
    if (at->first.ends_with(end)) found.push_back(at->first);
  }
  return found;
}

LazyTensor ModuleTensors::result(Type type, std::vector<int64_t> shape,
                                 std::function<void(int64_t, std::byte*)> write_row) const {
  const int block = std::max(small_block_elements, info(type).block_elements);
  if (shape.back() % block != 0) refuse(text("its rows of {} are no multiple of {}", shape.back(), block));
  return {{.name = weight_, .type = type, .shape = std::move(shape)}, sources_, std::move(write_row)};
}

void ModuleTensors::refuse(const std::string& cause) const {
  fail("{}: {} cannot be read: {}", file_.path.string(), weight_, cause);
}

void ModuleTensors::expect_fit(bool fits) const {
  if (!fits) refuse("the shapes of its codes, scales and zero points do not fit each other and config.json");
}

}  // namespace silt
