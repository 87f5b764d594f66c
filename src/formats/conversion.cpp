#include "formats/conversion.h"

#include <algorithm>

#include "base/error.h"
#include "formats/float_modules.h"
#include "formats/integer_modules.h"
#include "formats/mlx.h"

namespace silt {
namespace {

void check_method(const ModuleTensors& module, const std::string& method) {
  constexpr auto known = std::to_array<std::string_view>({"", "fp8", "gptq", "awq", "compressed-tensors", "modelopt"});
  if (std::ranges::count(known, method) == 0) {
    fail(
        "{}: the quantisation method '{}' is not supported; silt reads fp8, gptq, awq, compressed-tensors, modelopt "
        "and MLX's",
        module.file().path.string(), printable(method));
  }
  if (!module.keys("transform_config.").empty()) module.refuse("the rotations of transform_config are not supported");
  for (const char* part : {"weight_g_idx", "pre_quant_scale"}) {
    if (module.has(part)) module.refuse(text("its {} is not supported", part));
  }
}

// Other formats of compressed-tensors could pass for these by their tensors.
void check_compression_formats(const ModuleTensors& module) {
  constexpr auto known = std::to_array<std::string_view>(
      {"dense", "mixed-precision", "naive-quantized", "pack-quantized", "int-quantized", "float-quantized",
       "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"});
  std::vector<std::string> keys = module.keys("config_groups.", ".format");
  std::ranges::copy(module.keys("format", ".format"), std::back_inserter(keys));
  for (const std::string& key : keys) {
    const std::string& format = module.file().metadata.string(key);
    if (std::ranges::count(known, format) == 0)
      module.refuse(text("the format '{}' is not supported", printable(format)));
  }
}

LazyTensor read_fp8(ModuleTensors& module) {
  const RawMatrix codes = module.read("weight", {"F8_E4M3"});
  const char* scales = module.has("weight_scale_inv") ? "weight_scale_inv" : "weight_scale";  // both multiply
  return fp8_to_blocks(module, codes, codes.stored.shape, module.read_scales(scales, codes.stored.shape));
}

// compressed-tensors divides by its second scale, and ModelOpt multiplies.
LazyTensor read_fp4(ModuleTensors& module, std::string_view part) {
  const RawMatrix codes = module.read(part, {"U8"});
  const RawMatrix scales = module.read("weight_scale", {"F8_E4M3", "U8"});
  if (scales.dtype == "U8") return mxfp4_to_blocks(module, codes, scales);
  const SecondScale second =
      part == "weight" ? SecondScale{module.read_floats("weight_scale_2"), [](float scale) { return scale; }}
                       : SecondScale{module.read_floats("weight_global_scale"), [](float scale) { return 1 / scale; }};
  return nvfp4_to_blocks(module, codes, scales, second);
}

bool holds_any(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return name.find(word) != name.npos; });
}

}  // namespace

bool has_weight(const ModelFile& file, std::string_view name) {
  if (file.has(name)) return true;
  if (file.container == Container::gguf) return false;
  const ModuleTensors module(file, name);
  return module.has("qweight") || module.has("weight_packed");
}

std::optional<LazyTensor> find_quantized(const ModelFile& file, std::string_view name) {
  if (file.container == Container::gguf || file.tensors.contains(name)) return std::nullopt;
  ModuleTensors module(file, name);
  if (file.packed_u32.contains(name)) return read_mlx_module(module);
  const std::string method = module.string_or("quant_method", "");
  check_method(module, method);
  if (method == "compressed-tensors") check_compression_formats(module);
  if (module.has("qweight")) {
    if (method == "gptq") return read_gptq(module);
    if (method == "awq") return read_awq(module);
    module.refuse("config.json does not say whether its qweight is of gptq or awq");
  }
  if (module.dtype("weight_packed") == "I32") return read_packed_integers(module);
  if (module.has("weight_packed")) return read_fp4(module, "weight_packed");
  if (module.dtype("weight") == "U8" && module.has("weight_scale_2")) return read_fp4(module, "weight");
  if (module.dtype("weight") == "I8" && module.has("weight_scale")) return read_int8(module);
  if (module.dtype("weight") == "F8_E4M3") return read_fp8(module);
  return std::nullopt;
}

std::optional<Type> packed_type(const HostTensor& tensor, std::optional<Type> quantize) {
  // Routers, gates and indexers are small, and decide much. An n-gram table stays in its file.
  const bool stays = holds_any(
      tensor.name, {"norm", "mlp.gate.", "shared_expert_gate", "ffn_gate_inp", "in_proj_a.", "in_proj_b.", "ssm_alpha",
                    "ssm_beta", "inject", "indexer", "mtp.fc.", "eh_proj", "ngram_embedding", "per_layer_token_embd"});
  if (!quantize || stays || is_packed(tensor.type) || tensor.shape.size() < 2 || tensor.columns() % 32 != 0) {
    return std::nullopt;
  }
  const bool is_table =
      holds_any(tensor.name, {"embed_tokens", "token_embd", "lm_head"}) || tensor.name == "output.weight";
  const Type type = is_table && quantize != Type::q8_0 ? Type::q6_k : *quantize;
  if (tensor.columns() % info(type).block_elements == 0) return type;
  return type == Type::q4_k ? Type::q5_0 : type == Type::q5_k ? Type::q5_1 : Type::q8_0;
}

std::optional<LazyTensor> find_converted(const ModelFile& file, std::string_view name) {
  const auto stored = file.tensors.find(name);
  if (stored == file.tensors.end()) return find_quantized(file, name);
  const std::optional<Type> type = packed_type(stored->second, file.quantize);
  return type ? requantized(lazy_copy(stored->second), *type) : with_second_scales(file, stored->second);
}

}  // namespace silt
