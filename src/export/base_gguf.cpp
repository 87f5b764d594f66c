#include "export/base_gguf.h"

#include <algorithm>

#include "export/gguf_settings.h"
#include "export/gguf_tensors.h"
#include "formats/conversion.h"
#include "formats/gguf_writer.h"

namespace silt {
namespace {

// llama.cpp's llama_ftype, which programs show as the file's quantisation.
std::optional<uint32_t> file_type_number(const std::map<Type, size_t>& bytes_by_type) {
  static const std::map<Type, uint32_t> numbers{{Type::f32, 0},   {Type::f16, 1},   {Type::q4_0, 2}, {Type::q4_1, 3},
                                                {Type::q8_0, 7},  {Type::q5_0, 8},  {Type::q5_1, 9}, {Type::q4_k, 14},
                                                {Type::q5_k, 16}, {Type::q6_k, 18}, {Type::bf16, 32}};
  const auto commonest = std::ranges::max_element(bytes_by_type, {}, [](const auto& entry) { return entry.second; });
  return numbers.contains(commonest->first) ? std::optional(numbers.at(commonest->first)) : std::nullopt;
}

}  // namespace

BaseGguf::BaseGguf(const Model& model) {
  const ModelFile& file = model.file();
  std::vector<LazyTensor> tensors;
  if (file.container == Container::gguf) {
    for (const auto& [key, value] : file.raw_metadata) {
      if (!key.starts_with("split.") && key != "general.alignment") settings_.emplace(key, value);
    }
    for (const auto& [name, tensor] : file.tensors) tensors.push_back(lazy_copy(tensor));
    for (const auto& [name, tensor] : file.unreadable) tensors_.push_back(copy_of(tensor));
  } else {
    settings_ = gguf_settings(model);
    tensors = gguf_tensors(model);
  }
  std::map<Type, size_t> bytes_by_type;
  for (LazyTensor& tensor : tensors) {
    const bool is_vision = tensor.outline.name.starts_with("v.") || tensor.outline.name.starts_with("mm.");
    if (const auto type = packed_type(tensor.outline, file.quantize); type && !is_vision)
      tensor = requantized(tensor, *type);
    if (!is_of_gguf(tensor.outline.type)) tensor = requantized(tensor, Type::q8_0);
    bytes_by_type[tensor.outline.type] += tensors_.emplace_back(tensor.output()).size;
  }
  if (const auto number = file_type_number(bytes_by_type)) settings_["general.file_type"] = gguf_value(*number);
  settings_["general.quantization_version"] = gguf_value(uint32_t{2});
}

size_t BaseGguf::bytes() const {
  size_t total = 0;
  for (const OutputTensor& tensor : tensors_) total += tensor.size;
  return total;
}

void BaseGguf::write(const Path& path, const std::function<void(size_t)>& on_written) const {
  OutputFile out(path, on_written);
  write_gguf(out, {settings_.begin(), settings_.end()}, tensors_);
  out.finish();
}

}  // namespace silt
