#include "formats/appendix.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "formats/gguf.h"
#include "formats/gguf_writer.h"

namespace silt {
namespace {

constexpr std::string_view mark = "siltappx";
constexpr size_t footer_bytes = sizeof(uint64_t) + mark.size();
constexpr uint32_t version = 1;
constexpr std::string_view pocket_prefix = "pocket.";

Appendix read_appendix(const std::shared_ptr<const MappedFile>& mapping, const std::string& source) {
  const auto bytes = mapping->bytes().subspan(without_appendix(mapping->bytes()).size());
  if (bytes.empty()) fail("{} is cut off or damaged", source);
  ModelFile stored = parse_gguf(bytes.first(bytes.size() - footer_bytes), source);
  if (const int64_t found = stored.metadata.integer("version"); found != version) {
    fail("{} has version {}, and this silt reads version {}; update silt", source, found, version);
  }
  Appendix appendix{static_cast<uint64_t>(stored.metadata.integer("salt")), stored.metadata.integer("mlp_width"),
                    stored.metadata.integer("exported_width")};
  if (appendix.mlp_width < 1 || appendix.exported_width <= appendix.mlp_width || appendix.exported_width > 1 << 24) {
    fail("{} is damaged: its widths are {} and {}", source, appendix.mlp_width, appendix.exported_width);
  }
  for (const auto& [key, unused] : stored.metadata.entries) {
    if (!key.starts_with(pocket_prefix)) continue;
    appendix.pocket_metadata[key.substr(pocket_prefix.size())] = stored.metadata.string(key);
  }
  for (auto& [name, tensor] : stored.tensors) {
    tensor.file = mapping;
    const bool of_pocket = name.starts_with(pocket_prefix);
    if (of_pocket) tensor.name.erase(0, pocket_prefix.size());
    (of_pocket ? appendix.pocket_tensors : appendix.originals)[tensor.name] = tensor;
  }
  appendix.source = source;
  return appendix;
}

// MLX's tensors have a column for several neurons.
void narrow(HostTensor& tensor, size_t axis, const Appendix& appendix) {
  const std::string& source = appendix.source;
  const int64_t wide = axis < tensor.shape.size() && tensor.shape.size() <= 2 ? tensor.shape[axis] : 0;
  if (wide < 1 || wide > appendix.exported_width || wide * appendix.mlp_width % appendix.exported_width != 0) {
    fail("{} does not belong to these weights: {} has no {} neurons", source, printable(tensor.name),
         appendix.exported_width);
  }
  const size_t wide_row = tensor.row_bytes();
  tensor.shape[axis] = wide * appendix.mlp_width / appendix.exported_width;
  const size_t size = checked_byte_count(tensor, source);
  if (axis == 0) {
    tensor.bytes = tensor.bytes.first(size);
  } else {
    tensor.row_gap = wide_row - tensor.row_bytes();
  }
}

}  // namespace

std::optional<MlpTensor> find_mlp_tensor(const std::string& name) {
  static constexpr std::array<std::string_view, 7> stacks{"blk.",
                                                          "model.layers.",
                                                          "model.language_model.layers.",
                                                          "model.text_model.layers.",
                                                          "language_model.model.layers.",
                                                          "language_model.layers.",
                                                          "mtp.layers."};
  // Gate, up and down; first those of a dense MLP.
  static constexpr std::array<std::string_view, 12> modules{".ffn_gate.",
                                                            ".ffn_up.",
                                                            ".ffn_down.",
                                                            ".mlp.gate_proj.",
                                                            ".mlp.up_proj.",
                                                            ".mlp.down_proj.",
                                                            ".ffn_gate_shexp.",
                                                            ".ffn_up_shexp.",
                                                            ".ffn_down_shexp.",
                                                            ".mlp.shared_expert.gate_proj.",
                                                            ".mlp.shared_expert.up_proj.",
                                                            ".mlp.shared_expert.down_proj."};
  const auto* stack = std::ranges::find_if(stacks, [&](std::string_view start) { return name.starts_with(start); });
  if (stack == stacks.end()) return std::nullopt;
  int layer = 0;
  const char* const end = name.data() + name.size();
  const std::string_view rest(std::from_chars(name.data() + stack->size(), end, layer).ptr, end);
  const size_t index = std::ranges::find(modules, rest.substr(0, rest.rfind('.') + 1)) - modules.begin();
  if (index == modules.size()) return std::nullopt;
  const auto part = static_cast<MlpPart>(index % 3);
  const bool is_bias = rest.ends_with(".bias");
  if (is_bias && part == MlpPart::down) return std::nullopt;
  return MlpTensor{is_bias ? MlpPart::bias : part, *stack == stacks.back() ? std::nullopt : std::optional(layer),
                   index >= modules.size() / 2};
}

void write_appendix(OutputFile& out, const Appendix& appendix) {
  StringMap values{{"version", gguf_value(version)},
                   {"salt", gguf_value(appendix.salt)},
                   {"mlp_width", gguf_value(static_cast<uint64_t>(appendix.mlp_width))},
                   {"exported_width", gguf_value(static_cast<uint64_t>(appendix.exported_width))}};
  for (const auto& [key, value] : appendix.pocket_metadata)
    values[std::string(pocket_prefix) + key] = gguf_value(value);
  std::vector<OutputTensor> tensors;
  for (const auto& [name, tensor] : appendix.originals) tensors.push_back(copy_of(tensor));
  for (const auto& [name, tensor] : appendix.pocket_tensors) {
    tensors.emplace_back(copy_of(tensor)).name.insert(0, pocket_prefix);
  }
  const size_t start = out.size();
  write_gguf(out, {values.begin(), values.end()}, tensors);
  out.write(stored_bytes<uint64_t>(out.size() - start).append(mark));
}

std::span<const std::byte> without_appendix(std::span<const std::byte> file) {
  const std::string_view content(reinterpret_cast<const char*>(file.data()), file.size());
  if (content.size() < footer_bytes || !content.ends_with(mark)) return file;
  const size_t end = file.size() - footer_bytes;
  uint64_t size = 0;
  std::memcpy(&size, &file[end], sizeof size);
  return size <= end ? file.first(end - size) : file;
}

void split_off_appendix(ModelFile& file) {
  std::shared_ptr<const MappedFile> mapping = file.mapping;
  std::string source = "the appendix of " + file.path.string();
  if (file.container == Container::safetensors) {
    source = file.path / appendix_file_name;
    if (!std::filesystem::exists(source)) return;
    mapping = std::make_shared<const MappedFile>(source);
  } else if (without_appendix(mapping->bytes()).size() == mapping->bytes().size()) {
    return;
  }
  file.appendix = std::make_shared<const Appendix>(read_appendix(mapping, source));
  for (TensorMap* tensors : {&file.tensors, &file.packed_u32}) {
    for (auto& [name, tensor] : *tensors) {
      if (const auto mlp = find_mlp_tensor(name)) narrow(tensor, mlp->neuron_axis(), *file.appendix);
      const auto original = file.appendix->originals.find(name);
      if (original == file.appendix->originals.end()) continue;
      if (tensors == &file.packed_u32) {  // the export's codes have eight bits
        const int64_t bits = 8 * original->second.columns() / std::max<int64_t>(tensor.columns(), 1);
        file.metadata.entries[text("quantization.{}.bits", name.substr(0, name.rfind('.')))] = bits;
      }
      tensor = original->second;
    }
  }
}

}  // namespace silt
