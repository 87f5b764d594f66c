#include "vision/tower_config.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/json.h"

namespace silt {
namespace {

constexpr int max_tile_side = 2048;
constexpr int max_longest_side = 4096;

// The keys behind one prefix.
struct Section {
  const Metadata& metadata;
  std::string prefix;

  std::string key(std::string_view name) const { return prefix + std::string(name); }
  bool has(std::string_view name) const { return metadata.has(key(name)); }

  int size(std::string_view name, int limit) const {
    const int64_t value = metadata.integer(key(name));
    if (value < 1 || value > limit)
      fail("{}: {} is {}, but must be from 1 to {}", metadata.source, key(name), value, limit);
    return static_cast<int>(value);
  }

  template <class Number>
  void update(std::string_view name, Number& value, int limit = INT32_MAX) const {
    if (has(name))
      value = std::is_integral_v<Number> ? size(name, limit) : static_cast<Number>(metadata.number(key(name)));
  }

  void update(std::string_view name, std::array<float, 3>& channels) const {
    if (!has(name)) return;
    const auto copy = [&](const auto* list) {
      return list != nullptr && list->size() == channels.size() && (std::ranges::copy(*list, channels.begin()), true);
    };
    const Metadata::Entry& entry = metadata.entries.at(key(name));
    if (!copy(std::get_if<std::vector<double>>(&entry)) && !copy(std::get_if<std::vector<int64_t>>(&entry))) {
      fail("{}: {} must be three numbers", metadata.source, key(name));
    }
  }

  void read_colours(TowerConfig& config) const {
    update("image_mean", config.mean);
    update("image_std", config.deviation);
    if (!std::ranges::all_of(config.deviation, [](float value) { return std::isnormal(value); })) {
      fail("{}: {} cannot be 0", metadata.source, key("image_std"));
    }
  }
};

void read_processor(const Section& processor, TowerConfig& config) {
  processor.read_colours(config);
  if (config.design == TowerDesign::qwen) {  // for which the edges are areas
    for (const char* name : {"size.shortest_edge", "min_pixels"}) processor.update(name, config.min_pixels);
    for (const char* name : {"size.longest_edge", "max_pixels"}) processor.update(name, config.max_pixels);
    return;
  }
  processor.update("size.longest_edge", config.longest_side, max_longest_side);
  if (processor.has("do_image_splitting")) config.splits = processor.metadata.flag(processor.key("do_image_splitting"));
}

void read_folder_config(const ModelFile& file, TowerConfig& config) {
  const Section tower{file.metadata, "vision_config."};
  const bool is_qwen = config.design == TowerDesign::qwen;
  config.layers = tower.size(is_qwen ? "depth" : "num_hidden_layers", 1024);
  config.heads = tower.size(is_qwen ? "num_heads" : "num_attention_heads", 1024);
  config.patch = tower.size("patch_size", 64);
  config.merge = is_qwen ? tower.size("spatial_merge_size", 8) : Section{file.metadata}.size("scale_factor", 8);
  if (!is_qwen) config.tile_side = tower.size("image_size", max_tile_side);
  config.longest_side = 4 * config.tile_side;
  tower.update("layer_norm_eps", config.epsilon);
  if (tower.has("hidden_act")) {
    const std::string& name = file.metadata.string(tower.key("hidden_act"));
    if (name != "gelu" && name != "gelu_pytorch_tanh") {
      fail("{}: a vision tower with the activation '{}' is not supported", file.metadata.source, printable(name));
    }
    if (name == "gelu") config.activation = Gelu::Form::erf;
  }
  // transformers 5 writes the second file, and prefers it.
  for (const auto& [name, prefix] :
       {std::pair{"preprocessor_config.json", ""}, {"processor_config.json", "image_processor."}}) {
    if (!std::filesystem::exists(file.path / name)) continue;
    Metadata processor{.source = file.path / name};
    read_json_metadata(file.path / name, "", processor);
    read_processor({processor, prefix}, config);
  }
}

// Ollama's converter leaves out the keys that have their usual value.
void read_gguf_config(const Section& tower, TowerConfig& config) {
  const bool is_qwen = config.design == TowerDesign::qwen;
  config.layers = tower.size("block_count", 1024);
  config.heads = 16;
  tower.update("attention.head_count", config.heads, 1024);
  config.patch = tower.size("patch_size", 64);
  config.merge = 2;
  tower.update(is_qwen ? "spatial_merge_size" : "projector.scale_factor", config.merge, 8);
  tower.update("attention.layer_norm_epsilon", config.epsilon);
  tower.read_colours(config);
  for (const char* name : {"shortest_edge", "image_min_pixels"}) tower.update(name, config.min_pixels);
  for (const char* name : {"longest_edge", "image_max_pixels"}) tower.update(name, config.max_pixels);
  if (is_qwen) return;
  config.longest_side = config.tile_side = tower.size("image_size", max_tile_side);
  tower.update("preproc_image_size", config.longest_side, max_longest_side);
}

}  // namespace

TowerConfig read_tower_config(const ModelFile& file, TowerLayout layout, TowerDesign design) {
  TowerConfig config{design};
  if (layout == TowerLayout::folder) {
    read_folder_config(file, config);
  } else {
    read_gguf_config({file.metadata, file.metadata.string("general.architecture") + ".vision."}, config);
  }
  const int patches = config.tile_side / config.patch;
  if (design == TowerDesign::idefics3 && (patches == 0 || patches % config.merge != 0)) {
    fail("{}: a tile of {} patches a side cannot be merged by {}", file.metadata.source, patches, config.merge);
  }
  return config;
}

}  // namespace silt
