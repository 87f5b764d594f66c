#include "export/projector.h"

#include <algorithm>
#include <cmath>

#include "formats/gguf_writer.h"
#include "vision/tower.h"

namespace silt {
namespace {

StringMap projector_settings(const TowerFiles& tower) {
  const TowerConfig& config = tower.config;
  const int token_width = VisionTower(tower, nullptr, false).token_width();  // which checks that the tensors are there
  const HostTensor& positions = tower.tensors.at("v.position_embd.weight").outline;
  StringMap settings{
      {"general.architecture", gguf_value("clip")},
      {"general.type", gguf_value("mmproj")},
      {"clip.projector_type", gguf_value(projector_type(config.design))},
      {"clip.has_vision_encoder", gguf_flag(true)},
      {"clip.use_gelu", gguf_flag(true)},
      {"clip.vision.attention.layer_norm_epsilon", gguf_value(config.epsilon)},
      {"clip.vision.image_mean", gguf_value(std::vector(config.mean.begin(), config.mean.end()))},
      {"clip.vision.image_std", gguf_value(std::vector(config.deviation.begin(), config.deviation.end()))}};
  const auto set = [&](const std::string& key, int64_t count) {
    settings["clip.vision." + key] = gguf_value(static_cast<uint32_t>(count));
  };
  set("block_count", config.layers);
  set("embedding_length", positions.columns());
  set("feed_forward_length", tower.tensors.at("v.blk.0.ffn_up.weight").outline.rows());
  set("projection_dim", token_width);
  set("attention.head_count", config.heads);
  set("patch_size", config.patch);
  if (config.design == TowerDesign::qwen) {
    set("image_size", std::lround(std::sqrt(positions.rows())) * config.patch);
    set("spatial_merge_size", config.merge);
    set("image_min_pixels", config.min_pixels);
    set("image_max_pixels", config.max_pixels);
  } else {
    set("image_size", config.tile_side);
    set("projector.scale_factor", config.merge);
    set("preproc_image_size", config.splits ? config.longest_side : config.tile_side);
  }
  return settings;
}

}  // namespace

void write_projector(const TowerFiles& tower, const Path& path) {
  const StringMap settings = projector_settings(tower);
  std::vector<OutputTensor> tensors;
  for (const auto& [name, stored] : tower.tensors) {
    const bool is_matrix = stored.outline.shape.size() == 2 && name != "v.position_embd.weight";
    const Type type = !is_matrix ? Type::f32 : is_of_gguf(stored.outline.type) ? stored.outline.type : Type::q8_0;
    tensors.push_back((type == stored.outline.type ? stored : requantized(stored, type)).output());
  }
  OutputFile out(path);
  write_gguf(out, {settings.begin(), settings.end()}, tensors);
  out.finish();
}

}  // namespace silt
