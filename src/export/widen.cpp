#include "export/widen.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/appendix.h"
#include "formats/mlx.h"
#include "tensor/half.h"
#include "tensor/matrix.h"
#include "tensor/quant/blocks.h"

namespace silt {
namespace {

constexpr int q8_elements = info(Type::q8_0).block_elements;
constexpr float largest_f16 = 65504;

// The smallest type of eight bits or more that holds this one's values exactly. Below that, recall suffers.
Type type_for_neurons(Type type) {
  if (!is_packed(type)) return type;
  const bool fits_q8 = type == Type::q8_0 || type == Type::q4_0 || type == Type::q5_0 || type == Type::iq4_nl;
  return fits_q8 ? Type::q8_0 : Type::f32;
}

void write_q8_block(OutputFile& out, float scale, std::span<const int8_t> codes) {
  out.write(stored_bytes(to_f16(scale)));
  out.write(std::as_bytes(codes.first(q8_elements)));
}

float rounded(Type type, float value) {
  return type == Type::f32 ? value : type == Type::f16 ? from_f16(to_f16(value)) : from_bf16(to_bf16(value));
}

// Returns the scale, which is exact in `scale_type`. Rounding is symmetric, so a pair of neurons with opposite columns
// still cancels exactly.
float round_to_bytes(std::span<const float> values, Type scale_type, std::span<int8_t> codes) {
  const auto [low, high] = std::ranges::minmax(values);
  const float scale = rounded(scale_type, std::max(high, -low) / 127);
  std::ranges::transform(values, codes.begin(), [&](float value) {
    return static_cast<int8_t>(scale > 0 ? std::clamp(std::round(value / scale), -127.0F, 127.0F) : 0);
  });
  return scale;
}

void write_rounded(OutputFile& out, Type type, std::span<const float> values) {
  if (type == Type::f32) return out.write(std::as_bytes(values));
  if (type != Type::q8_0) {
    for (const float value : values) out.write(stored_bytes(type == Type::f16 ? to_f16(value) : to_bf16(value)));
    return;
  }
  for (std::array<int8_t, q8_elements> codes{}; !values.empty(); values = values.subspan(q8_elements)) {
    write_q8_block(out, round_to_bytes(values.first(q8_elements), Type::f16, codes), codes);
  }
}

void write_exact_row(OutputFile& out, Type type, const HostTensor& tensor, int64_t row) {
  if (type == tensor.type) return out.write({tensor.row(row), tensor.row_bytes()});
  if (type == Type::f32) {
    std::vector<float> values(tensor.columns());
    dequantize(tensor.type, tensor.row(row), values);
    return write_rounded(out, type, values);
  }
  Block block{};
  for (size_t at = 0; at < tensor.row_bytes(); at += info(tensor.type).block_bytes) {
    unpack_block(tensor.type, tensor.row(row) + at, block);
    write_q8_block(out, block.scale, block.codes);
  }
}

// Neighbouring neurons share the scales of `down`, and behind a gate their values can differ a hundredfold in length.
// So powers of two move from `down` to `up`, which changes no product.
std::array<HostTensor, 3> balanced(const std::array<HostTensor, 3>& neurons) {
  const auto width = static_cast<int>(neurons[2].columns());
  std::vector<float> up = neurons[1].to_floats();
  Matrix down{width, neurons[2].to_floats()};
  std::vector<float> lengths(down.rows());
  for (int row = 0; row < down.rows(); ++row) lengths[row] = std::sqrt(dot(down.row(row), down.row(row)));
  const float usual = median(lengths);
  for (size_t row = 0; row < lengths.size(); ++row) {
    const float factor = std::exp2(std::trunc(std::log2(lengths[row] / usual)));
    if (!std::isnormal(factor)) continue;
    for (size_t at = row * width; at < (row + 1) * width; ++at) {
      up[at] *= factor;
      down.values[at] /= factor;
    }
  }
  return {neurons[0], make_tensor("up", neurons[1].shape, up), make_tensor("down", neurons[2].shape, down.values)};
}

// What one of an MLP's tensors gains.
struct Growth {
  size_t axis;
  int64_t old_width;
  int64_t new_width;
  HostTensor neurons;  // a row for each of the first added neurons; the others are zero

  bool taught() const { return !neurons.bytes.empty(); }

  std::vector<int64_t> wider(std::vector<int64_t> shape) const {
    shape[axis] = shape[axis] * new_width / old_width;
    return shape;
  }

  // The values that follow the original ones, if any, in a row of the taught matrix.
  std::vector<float> added(int64_t row) const {
    const std::span all(reinterpret_cast<const float*>(neurons.bytes.data()), neurons.elements());
    const int64_t width = neurons.columns();
    std::vector<float> values(axis == 1 ? new_width - old_width : row < old_width ? 0 : width);
    if (axis == 1) {
      for (int64_t neuron = 0; neuron < neurons.rows(); ++neuron) values[neuron] = all[neuron * width + row];
    } else if (row >= old_width && row - old_width < neurons.rows()) {
      std::ranges::copy(all.subspan((row - old_width) * width, width), values.begin());
    }
    return values;
  }

  void require_f16_range(const std::string& name) const {
    if (std::ranges::any_of(neurons.to_floats(), [](float value) { return std::abs(value) > largest_f16 / 2; })) {
      fail("the taught neurons have weights that are too large for the type of {}", name);
    }
  }
};

OutputTensor row_by_row(const HostTensor& source, Type type, const std::vector<int64_t>& shape,
                        const std::function<void(OutputFile&, int64_t row)>& write_row) {
  return output_tensor(source.name, type, shape, [=](OutputFile& out) {
    for (int64_t row = 0; row < HostTensor{.shape = shape}.rows(); ++row) write_row(out, row);
    source.evict(source.bytes);
  });
}

// Zero bytes are zeros in every type.
OutputTensor with_zeros(const HostTensor& tensor, const Growth& growth) {
  const std::vector<int64_t> shape = growth.wider(tensor.shape);
  const size_t row_bytes = byte_count(tensor.type, shape.back());
  return row_by_row(tensor, tensor.type, shape, [=](OutputFile& out, int64_t row) {
    const bool original = row < tensor.rows();
    if (original) out.write({tensor.row(row), tensor.row_bytes()});
    out.write_zeros(row_bytes - (original ? tensor.row_bytes() : 0));
  });
}

OutputTensor with_neurons(const HostTensor& tensor, const Growth& growth) {
  const Type type = type_for_neurons(tensor.type);
  if (type != Type::f32 && type != Type::bf16) growth.require_f16_range(tensor.name);
  return row_by_row(tensor, type, growth.wider(tensor.shape), [=](OutputFile& out, int64_t row) {
    if (row < tensor.rows()) write_exact_row(out, type, tensor, row);
    write_rounded(out, type, growth.added(row));
  });
}

// The original codes keep their scales and biases, and only take more room. New groups have their zero at code 128.
std::array<OutputTensor, 3> with_neurons(const MlxMatrix& matrix, const Growth& growth) {
  growth.require_f16_range(matrix.codes.name);
  const auto for_added_groups = [=](int64_t row, const auto& use) {
    const std::vector<float> values = growth.added(row);
    std::vector<int8_t> codes(matrix.group);
    for (size_t at = 0; at < values.size(); at += codes.size()) {
      use(round_to_bytes(std::span(values).subspan(at, codes.size()), matrix.scales.type, codes), codes);
    }
  };
  const auto times_scale = [&](const HostTensor& tensor, float factor) {
    return row_by_row(tensor, tensor.type, growth.wider(tensor.shape), [=](OutputFile& out, int64_t row) {
      if (row < tensor.rows()) out.write({tensor.row(row), tensor.row_bytes()});
      for_added_groups(row,
                       [&](float scale, const auto&) { write_rounded(out, tensor.type, std::array{factor * scale}); });
    });
  };
  std::vector<int64_t> words = growth.wider(matrix.shape());
  words.back() /= 4;
  const auto write_codes = [=](OutputFile& out, int64_t row) {
    std::vector<uint8_t> all = row < matrix.codes.rows() ? matrix.row_codes(row) : std::vector<uint8_t>();
    for_added_groups(row, [&](float, const std::vector<int8_t>& codes) {
      for (const int8_t code : codes) all.push_back(code + 128);
    });
    out.write(std::as_bytes(std::span(all)));
  };
  return {row_by_row(matrix.codes, Type::f32, words, write_codes), times_scale(matrix.scales, 1),
          times_scale(matrix.biases, -128)};
}

// Whether it is the scales or the biases of an MLX matrix.
bool is_of_mlx_groups(const ModelFile& file, const std::string& name) {
  return !name.ends_with(".bias") && file.packed_u32.contains(name.substr(0, name.rfind('.')) + ".weight");
}

void choose_widths(const ModelFile& file, int64_t neurons, Widened& widened) {
  int64_t step = q8_elements;
  const auto meet = [&](const std::string& name, MlpTensor mlp, const std::vector<int64_t>& shape, int block) {
    const int64_t width = shape.size() == (mlp.part == MlpPart::bias ? 1U : 2U) ? shape[mlp.neuron_axis()] : 0;
    if (widened.old_width == 0) widened = {.old_width = width, .shared_expert = mlp.shared_expert};
    if (width == 0 || width != widened.old_width || mlp.shared_expert != widened.shared_expert) {
      fail("{} cannot be exported: its MLPs differ in kind or width, at {}", file.path.string(), printable(name));
    }
    if (mlp.part == MlpPart::down || mlp.part == MlpPart::bias) step = std::max<int64_t>(step, block);
  };
  for (const auto& [name, tensor] : file.unreadable) {
    if (file.container == Container::gguf || !find_mlp_tensor(name)) continue;
    if (!is_mlx_affine(file, name.substr(0, name.rfind('.')) + ".weight")) {
      fail("the quantised MLPs of {} cannot hold more neurons; export it to a name that ends in .gguf",
           file.path.string());
    }
  }
  for (const auto& [name, tensor] : file.tensors) {
    const auto mlp = find_mlp_tensor(name);
    if (mlp && file.has(name.substr(0, name.rfind('.')) + ".scale")) {
      fail("{} cannot be exported: {} has a second scale; teach a file of another type", file.path.string(), name);
    }
    if (mlp && !is_of_mlx_groups(file, name)) meet(name, *mlp, tensor.shape, info(tensor.type).block_elements);
  }
  for (const auto& [name, tensor] : file.unreadable) {
    const auto mlp = find_mlp_tensor(name);
    if (!mlp) continue;
    if (file.container == Container::gguf) file.tensor(name);  // fails, and names the type
    const MlxMatrix matrix = read_mlx_matrix(file, name);
    meet(name, *mlp, matrix.shape(), matrix.group);
  }
  widened.new_width = widened.old_width + (neurons + step - 1) / step * step;
}

}  // namespace

Widened widen(const ModelFile& file, const PocketContents& pocket) {
  std::map<int, std::array<HostTensor, 3>> neurons;  // by layer
  int64_t most = 1;                                  // an export that has forgotten every fact is still one
  for (int slot = 0; slot < pocket_layers; ++slot) {
    const std::array<HostTensor, 3> tensors = neuron_tensors(pocket.neurons(slot), pocket.width);
    if (tensors[0].rows() > 0) neurons[pocket.layers[slot]] = balanced(tensors);
    most = std::max(most, tensors[0].rows());
  }
  Widened widened;
  choose_widths(file, most, widened);
  const auto growth_of = [&](const MlpTensor& mlp) {
    const bool taught = mlp.layer && neurons.contains(*mlp.layer) && mlp.part != MlpPart::bias;
    return Growth{mlp.neuron_axis(), widened.old_width, widened.new_width,
                  taught ? neurons.at(*mlp.layer).at(static_cast<size_t>(mlp.part)) : HostTensor()};
  };

  for (const auto& [name, tensor] : file.tensors) {
    const auto mlp = find_mlp_tensor(name);
    if (!mlp) {
      widened.tensors.push_back(copy_of(tensor));
    } else if (const Growth growth = growth_of(*mlp); !growth.taught()) {
      widened.tensors.push_back(with_zeros(tensor, growth));
    } else if (!is_of_mlx_groups(file, name)) {
      widened.tensors.push_back(with_neurons(tensor, growth));
      if (type_for_neurons(tensor.type) != tensor.type) widened.retyped[name] = tensor;
    }
  }
  for (const auto& [name, tensor] : file.unreadable) {
    const auto mlp = find_mlp_tensor(name);
    if (!mlp) {
      widened.tensors.push_back(copy_of(tensor));
      continue;
    }
    const MlxMatrix matrix = read_mlx_matrix(file, name);
    if (const Growth growth = growth_of(*mlp); growth.taught()) {
      const auto [codes, scales, biases] = with_neurons(matrix, growth);
      widened.tensors.insert(widened.tensors.end(), {scales, biases, codes});
      widened.mlx_groups[name.substr(0, name.rfind('.'))] = matrix.group;
      if (matrix.bits != 8) widened.retyped[name] = matrix.codes;
    } else {
      widened.tensors.push_back(with_zeros(matrix.codes, growth));
    }
    widened.tensors.back().type_name = tensor.type_name;
  }
  return widened;
}

}  // namespace silt
