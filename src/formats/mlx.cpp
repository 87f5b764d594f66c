#include "formats/mlx.h"

#include "base/error.h"
#include "formats/float_modules.h"
#include "formats/integer_modules.h"
#include "tensor/quant/blocks.h"
#include "tensor/quant/quantize.h"

namespace silt {
namespace {

std::string_view module_of(std::string_view name) { return name.substr(0, name.rfind('.')); }

std::string mlx_key(const ModelFile& file, std::string_view name, std::string_view setting) {
  const std::string own = text("quantization.{}.{}", module_of(name), setting);
  return file.metadata.has(own) ? own : text("quantization.{}", setting);
}

// A module with its own quantisation config does not inherit the model's mode.
std::string mlx_mode(const ModelFile& file, std::string_view name) {
  const bool inherits = mlx_key(file, name, "bits") == "quantization.bits";
  const std::string key = inherits ? mlx_key(file, name, "mode") : text("quantization.{}.mode", module_of(name));
  return file.metadata.has(key) ? file.metadata.string(key) : "affine";
}

LazyTensor affine_to_blocks(const MlxMatrix& matrix) {
  const Type type = integer_block_type(matrix.bits, false);
  return {{.name = matrix.codes.name, .type = type, .shape = matrix.shape()},
          {matrix.codes, matrix.scales, matrix.biases},
          [=](int64_t row, std::byte* out) {
            const int block_bytes = info(type).block_bytes;
            std::vector<float> scales(matrix.scales.columns());
            std::vector<float> biases(scales.size());
            dequantize(matrix.scales.type, matrix.scales.row(row), scales);
            dequantize(matrix.biases.type, matrix.biases.row(row), biases);
            const std::vector<uint8_t> codes = matrix.row_codes(row);
            for (size_t column = 0; column < codes.size(); column += small_block_elements, out += block_bytes) {
              pack_small_block(type, scales[column / matrix.group], biases[column / matrix.group], &codes[column], out);
            }
          }};
}

}  // namespace

std::vector<int64_t> MlxMatrix::shape() const {
  std::vector<int64_t> shape = scales.shape;
  shape.back() *= group;
  return shape;
}

std::vector<uint8_t> MlxMatrix::row_codes(int64_t row) const {
  std::vector<uint8_t> all(scales.columns() * group);
  unpack_codes(codes.row(row), bits, all);
  return all;
}

bool is_mlx_affine(const ModelFile& file, std::string_view name) {
  return file.packed_u32.contains(name) && mlx_mode(file, name) == "affine";
}

MlxMatrix read_mlx_matrix(const ModelFile& file, std::string_view name) {
  const std::string_view module = module_of(name);
  const int64_t bits = file.metadata.integer(mlx_key(file, name, "bits"));
  const int64_t group = file.metadata.integer(mlx_key(file, name, "group_size"));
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

LazyTensor read_mlx_module(ModuleTensors& module) {
  const std::string mode = mlx_mode(module.file(), module.name());
  if (mode == "affine") return affine_to_blocks(read_mlx_matrix(module.file(), module.name()));
  if (mode != "mxfp8" && mode != "mxfp4" && mode != "nvfp4") {
    module.refuse(text("MLX's mode '{}' is not supported, only affine, mxfp4, mxfp8 and nvfp4", printable(mode)));
  }
  const RawMatrix codes = module.read("weight", {"U32"});
  module.expect_fit(codes.stored.shape.size() >= 2 && module.dtype("scales") == "U8");
  if (mode == "mxfp4") return mxfp4_to_blocks(module, codes, module.read("scales", {"U8"}));
  if (mode == "nvfp4") {
    std::optional<SecondScale> second;
    if (module.has("global_scale")) {  // the largest weight, which the largest scale times the largest code stands for
      second = {module.read_floats("global_scale"), [](float largest) { return largest / (448 * 6); }};
    }
    return nvfp4_to_blocks(module, codes, module.read("scales", {"U8"}), second);
  }
  std::vector<int64_t> shape = codes.stored.shape;
  shape.back() = codes.row_bytes();
  return fp8_to_blocks(module, codes, shape, module.read_scales("scales", shape));
}

}  // namespace silt
