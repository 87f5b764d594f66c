#include "vision/tower_files.h"

#include <algorithm>

#include "base/error.h"
#include "formats/conversion.h"
#include "models/architecture.h"

namespace silt {
namespace {

// A module's name in an mmproj, in a Qwen's folder, in Ollama's layout and in an Idefics3's folder; empty where there
// is none. In a folder it follows the tower's root.
struct ModuleNames {
  std::string_view mmproj;
  std::string_view qwen;
  std::string_view ollama;
  std::string_view idefics3;
};

constexpr ModuleNames patch_module{"v.patch_embd", "patch_embed.proj", "v.patch_embed",
                                   "vision_model.embeddings.patch_embedding"};
constexpr ModuleNames block_stack{"v.blk", "blocks", "v.blk", "vision_model.encoder.layers"};
constexpr ModuleNames deepstack_module{"v.deepstack.", "deepstack_merger_list.", "v.deepstack_merger."};
constexpr std::array<ModuleNames, 5> outer_modules{
    {{"v.position_embd", "pos_embed", "v.pos_embed", "vision_model.embeddings.position_embedding"},
     {"v.post_ln", "merger.norm", "v.merger.norm", "vision_model.post_layernorm"},
     {"mm.0", "merger.linear_fc1", "v.merger.linear_fc1"},
     {"mm.2", "merger.linear_fc2", "v.merger.linear_fc2"},
     {"mm.model.fc", "", "", "connector.modality_projection.proj"}}};
constexpr std::array<ModuleNames, 9> block_modules{{{"ln1", "norm1", "norm1", "layer_norm1"},
                                                    {"attn_qkv", "attn.qkv", "attn_qkv"},
                                                    {"attn_q", "", "attn_q", "self_attn.q_proj"},
                                                    {"attn_k", "", "attn_k", "self_attn.k_proj"},
                                                    {"attn_v", "", "attn_v", "self_attn.v_proj"},
                                                    {"attn_out", "attn.proj", "attn_out", "self_attn.out_proj"},
                                                    {"ln2", "norm2", "norm2", "layer_norm2"},
                                                    {"ffn_up", "mlp.linear_fc1", "mlp.linear_fc1", "mlp.fc1"},
                                                    {"ffn_down", "mlp.linear_fc2", "mlp.linear_fc2", "mlp.fc2"}}};

struct Naming {
  TowerLayout layout;
  TowerDesign design;
  std::string_view ModuleNames::* column;
  std::string_view root;

  std::string of(const ModuleNames& module) const { return text("{}{}", root, module.*column); }
};

std::optional<TowerDesign> design_for(const ModelFile& model) {
  const Family family = ModelConfig(model).family();
  if (family == Family::qwen35 || family == Family::qwen4) return TowerDesign::qwen;
  return family == Family::llama ? std::optional(TowerDesign::idefics3) : std::nullopt;
}

// Of a tower in the model's own files. The later roots are mlx-vlm's.
std::optional<Naming> find_naming(const ModelFile& model) {
  using enum TowerLayout;
  using enum TowerDesign;
  for (const Naming& naming : {Naming{folder, qwen, &ModuleNames::qwen, "model.visual."},
                               {folder, idefics3, &ModuleNames::idefics3, "model."},
                               {folder, qwen, &ModuleNames::qwen, "vision_tower."},
                               {folder, idefics3, &ModuleNames::idefics3, ""},
                               {ollama, qwen, &ModuleNames::ollama, ""}}) {
    if (naming.design == design_for(model) && model.has(naming.of(patch_module) + ".weight")) return naming;
  }
  return std::nullopt;
}

class TowerReader {
 public:
  TowerReader(const ModelFile& file, Naming naming)
      : file_(file), naming_(naming), files_{file.path, read_tower_config(file, naming.layout, naming.design)} {}

  TowerFiles read() && {
    const std::string deepstack = naming_.of(deepstack_module);
    const auto is_deepstack = [&](const auto& entry) { return entry.first.starts_with(deepstack); };
    if (naming_.design == TowerDesign::qwen && std::ranges::any_of(file_.tensors, is_deepstack)) {
      fail("{}: a vision tower with DeepStack layers is not supported", file_.path.string());
    }
    add_patch_embedding();
    for (const ModuleNames& module : outer_modules) add(module, "", naming_.root);
    for (int layer = 0; layer < files_.config.layers; ++layer) {
      const std::string block = text("{}.{}.", block_stack.mmproj, layer);
      for (const ModuleNames& module : block_modules)
        add(module, block, text("{}.{}.", naming_.of(block_stack), layer));
      if (naming_.layout == TowerLayout::mmproj) order_mlp(block);
    }
    return std::move(files_);
  }

 private:
  void keep(const std::string& name, LazyTensor tensor) {
    tensor.outline.name = name;
    files_.tensors.insert_or_assign(name, std::move(tensor));
  }

  void add(const ModuleNames& module, std::string_view prefix, std::string_view stored_prefix) {
    const std::string_view stored = module.*naming_.column;
    if (!stored.empty()) add(text("{}{}", prefix, module.mmproj), text("{}{}", stored_prefix, stored));
  }

  void add(const std::string& module, const std::string& stored_module) {
    for (const char* part : {".weight", ".bias"}) {
      const std::string stored = stored_module + part;
      if (!has_weight(file_, stored)) continue;
      const std::optional<LazyTensor> quantized = find_quantized(file_, stored);
      keep(module + part, quantized ? *quantized : lazy_copy(file_.tensor(stored)));
    }
  }

  // Older mmproj files swap the two names.
  void order_mlp(const std::string& block) {
    const auto up = files_.tensors.find(block + "ffn_up.weight");
    if (up == files_.tensors.end() || up->second.outline.columns() == width_) return;
    add(block + "ffn_up", block + "ffn_down");
    add(block + "ffn_down", block + "ffn_up");
  }

  // A convolution's kernel, [width, 3, frames, patch, patch]. MLX has the channel last, and an mmproj has a tensor for
  // each frame.
  void add_patch_embedding() {
    const std::string stored = naming_.of(patch_module);
    const HostTensor& bias = file_.tensor(stored + ".bias");
    keep(text("{}.bias", patch_module.mmproj), lazy_copy(bias));
    width_ = bias.elements();
    const int64_t patch = files_.config.patch;
    const int64_t frame_size = width_ * 3 * patch * patch;
    int count = 0;
    for (const std::string& name : {stored + ".weight", stored + ".weight.1"}) {
      if (count > 0 && !file_.has(name)) break;
      const HostTensor& kernel = file_.tensor(name);
      const int64_t frames = kernel.elements() / std::max<int64_t>(frame_size, 1);
      if (frames < 1 || count + frames > 2 || kernel.elements() != frames * frame_size) {
        fail("{}: {} does not fit patches of {} pixels and a width of {}", file_.path.string(), name, patch, width_);
      }
      for (int frame = 0; frame < frames; ++frame) {
        keep(text("{}.weight{}", patch_module.mmproj, count++ == 0 ? "" : ".1"), frame_of(kernel, frame, frames));
      }
    }
  }

  LazyTensor frame_of(const HostTensor& kernel, int64_t frame, int64_t frames) const {
    const int64_t patch = files_.config.patch;
    const int64_t area = patch * patch;
    const bool is_channel_last = kernel.columns() != patch;
    const std::vector<float> all = kernel.to_floats();
    std::vector<float> values(width_ * 3 * area);
    for (int64_t at = 0; at < std::ssize(values); ++at) {
      const int64_t pixel = at % area;
      const int64_t channel = at / area % 3;
      const int64_t feature = at / area / 3;
      values[at] = all[is_channel_last ? ((feature * frames + frame) * area + pixel) * 3 + channel
                                       : ((feature * 3 + channel) * frames + frame) * area + pixel];
    }
    return lazy_copy(make_tensor("", {width_, 3, patch, patch}, values));
  }

  const ModelFile& file_;
  Naming naming_;
  TowerFiles files_;
  int64_t width_ = 0;
};

}  // namespace

std::string_view projector_type(TowerDesign design) {
  return design == TowerDesign::qwen ? "qwen3vl_merger" : "idefics3";
}

bool is_projector_for(const ModelFile& projector, const ModelFile& model) {
  constexpr std::string_view type = "clip.projector_type";
  constexpr std::string_view width = "clip.vision.projection_dim";
  const std::optional<TowerDesign> design = design_for(model);
  const Metadata& metadata = projector.metadata;
  return design && metadata.has(type) && metadata.string(type) == projector_type(*design) && metadata.has(width) &&
         metadata.integer(width) == ModelConfig(model).size(config_key::width);
}

bool has_vision_tower(const ModelFile& model) { return model.projector || find_naming(model); }

TowerFiles open_vision_tower(const ModelFile& model) {
  if (model.projector) {
    const ModelFile projector = open_as_stored(*model.projector);
    if (!is_projector_for(projector, model)) {
      fail("{} is not an mmproj for {}", projector.path.string(), model.path.string());
    }
    return TowerReader(projector, {TowerLayout::mmproj, *design_for(model), &ModuleNames::mmproj}).read();
  }
  if (const std::optional<Naming> naming = find_naming(model)) return TowerReader(model, *naming).read();
  const bool may_have_one = model.container == Container::gguf && design_for(model);
  fail("this model takes text only{}", may_have_one ? "; if it has an mmproj file, name that with --mmproj" : "");
}

}  // namespace silt
