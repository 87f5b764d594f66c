#include "export/gguf_settings.h"

#include <algorithm>

#include "base/error.h"
#include "chat/chat_template.h"
#include "formats/gguf_writer.h"
#include "models/architecture.h"
#include "models/rope.h"
#include "tokenizer/spec.h"

namespace silt {
namespace {

std::string count_value(int64_t count) { return gguf_value(static_cast<uint32_t>(count)); }

class Settings {
 public:
  explicit Settings(const Model& model) : model_(model), config_(model.file()), architecture_(architecture()) {}

  StringMap all() && {
    settings_["general.architecture"] = gguf_value(architecture_);
    settings_["general.type"] = gguf_value("model");
    set("block_count", std::ssize(model_.layers()));
    set("context_length", model_.context());
    set("embedding_length", model_.width());
    add_mlp(model_.layers().front());
    for (const Layer& layer : model_.layers()) std::visit([&](const auto& mixer) { add(mixer); }, layer.mixer);
    if (config_.family() == Family::qwen35) add_hybrid();
    if (config_.family() == Family::smollm3) check_nope_layers();
    add_rope_scaling();
    add_sampling();
    return std::move(settings_);
  }

 private:
  [[noreturn]] void refuse(std::string_view cause) const {
    fail("{} cannot become a GGUF, since {}; export it as a folder", model_.file().path.string(), cause);
  }

  std::string architecture() const {
    const Family family = config_.family();
    if (family == Family::qwen4) refuse("llama.cpp runs Qwen4 differently");
    if (family == Family::qwen35) return expert_count(config_) > 0 ? "qwen35moe" : "qwen35";
    if (family == Family::qwen3) return "qwen3";
    return family == Family::qwen2 ? "qwen2" : family == Family::smollm3 ? "smollm3" : "llama";
  }

  std::string& own(std::string_view key) { return settings_[text("{}.{}", architecture_, key)]; }
  void set(std::string_view key, int64_t count) { own(key) = count_value(count); }
  void copy_number(Names names) {
    if (config_.has(names)) own(names.gguf) = gguf_value(config_.number(names));
  }

  void add_mlp(const Layer& layer) {
    set(layer.moe ? "expert_shared_feed_forward_length" : "feed_forward_length", layer.mlp->down.weight->columns);
    if (!layer.moe) return;
    set("expert_count", expert_count(config_));
    set("expert_used_count", layer.moe->op.used);
    set("expert_feed_forward_length", layer.moe->op.hidden());
  }

  void add(const AttentionBlock& block) {
    set(config_key::heads.gguf, block.op.heads);
    set(config_key::kv_heads.gguf, block.op.kv_heads);
    set(config_key::head_size.gguf, block.op.head_size);
    set("attention.value_length", block.op.head_size);
    set("rope.dimension_count", int64_t{2} * block.op.frequencies->columns);
    copy_number(config_key::epsilon);
    copy_number(config_key::rope_base);
  }

  void add(const DeltaNetBlock& block) {
    if (block.op.key_size != block.op.value_size) refuse("its DeltaNet's keys and values differ in size");
    set("ssm.conv_kernel", DeltaNet::taps);
    set("ssm.state_size", block.op.key_size);
    set("ssm.group_count", block.op.key_heads);
    set("ssm.time_step_rank", block.op.value_heads);
    set("ssm.inner_size", int64_t{block.op.value_heads} * block.op.value_size);
  }

  void add_hybrid() {
    const auto attends = [](const Layer& layer) { return std::holds_alternative<AttentionBlock>(layer.mixer); };
    const auto layers = model_.layers();
    const int64_t interval = std::ranges::find_if(layers, attends) - layers.begin() + 1;
    for (int64_t number = 1; const Layer& layer : layers) {
      if (attends(layer) != (number++ % interval == 0)) refuse("its attention layers do not come at one interval");
    }
    set("full_attention_interval", interval);
    constexpr Names listed{"mrope_section"};
    const std::vector<int64_t> given =
        config_.has(listed) ? config_.integers(listed) : std::vector<int64_t>{11, 11, 10};
    std::vector<int32_t> sections(given.begin(), given.end());
    sections.resize(4);
    own("rope.dimension_sections") = gguf_value(sections);
  }

  void check_nope_layers() const {
    const auto frequencies = [](const Layer& layer) { return std::get<AttentionBlock>(layer.mixer).op.frequencies; };
    for (int number = 1; const Layer& layer : model_.layers()) {
      if ((frequencies(layer) == frequencies(model_.layers().front())) == (number++ % 4 == 0)) {
        refuse("it is not every fourth layer that has no RoPE");
      }
    }
  }

  // Llama 3's scaling is a tensor.
  void add_rope_scaling() {
    const RopeScaling scaling = rope_scaling(config_);
    if (scaling != RopeScaling::linear && scaling != RopeScaling::yarn) return;
    own("rope.scaling.type") = gguf_value(scaling == RopeScaling::yarn ? "yarn" : "linear");
    const float factor = config_.number(config_key::rope_factor);
    own(config_key::rope_factor.gguf) = gguf_value(factor);
    if (scaling == RopeScaling::linear) return;
    const auto is = [&](Names key, float usual) { return !config_.has(key) || config_.number(key) == usual; };
    if (!is(config_key::yarn_beta_fast, 32) || !is(config_key::yarn_beta_slow, 1) ||
        !config_.flag_or({"truncate"}, true)) {
      refuse("llama.cpp would not follow its YaRN's beta_fast, beta_slow and truncate");
    }
    set(config_key::original_context.gguf, original_context(config_));
    const float correction = rope_magnitude(config_) / default_yarn_magnitude(factor);
    if (correction != 1) own("rope.scaling.attn_factor") = gguf_value(correction);
  }

  void add_sampling() {
    const Metadata& metadata = model_.file().metadata;
    const auto value = [](double number) { return gguf_value(static_cast<float>(number)); };
    const bool says = metadata.has("generation.do_sample");
    if (says) settings_["general.sampling.temp"] = value(1);
    for (const auto [hub, gguf] : {Names{"temperature", "temp"}, Names{"top_p", "top_p"}, Names{"min_p", "min_p"},
                                   Names{"repetition_penalty", "penalty_repeat"}}) {
      const std::string key = text("generation.{}", hub);
      if (metadata.has(key)) settings_[text("general.sampling.{}", gguf)] = value(metadata.number(key));
    }
    if (const char* key = "generation.top_k"; metadata.has(key)) {
      settings_["general.sampling.top_k"] = gguf_value(static_cast<int32_t>(metadata.number(key)));
    }
    if (says && !metadata.flag("generation.do_sample")) settings_["general.sampling.temp"] = value(0);
  }

  const Model& model_;
  ModelConfig config_;
  std::string architecture_;
  StringMap settings_;
};

// llama.cpp wants a token for every row of the embedding.
void add_tokenizer(const Model& model, StringMap& settings) {
  const TokenizerSpec spec = read_folder_tokenizer(model.file());
  const GgufVocabulary vocabulary = gguf_vocabulary(spec, model.vocabulary());
  std::vector<std::string> merges;
  merges.reserve(spec.merges.size());
  for (int32_t index = 0; index < spec.merges.size(); ++index) merges.emplace_back(spec.merges[index]);
  const auto set = [&](std::string_view key, std::string value) {
    settings[text("tokenizer.ggml.{}", key)] = std::move(value);
  };
  set("model", gguf_value("gpt2"));
  set("pre", gguf_value(vocabulary.pre_tokenizer));
  set("tokens", gguf_value(vocabulary.tokens));
  set("token_type", gguf_value(vocabulary.types));
  set("merges", gguf_value(merges));
  set("add_bos_token", gguf_flag(spec.adds_start));
  if (spec.start) set("bos_token_id", count_value(*spec.start));
  if (spec.end) set("eos_token_id", count_value(*spec.end));
  if (!spec.stops.empty()) set("eos_token_ids", gguf_value(std::vector<int32_t>(spec.stops.begin(), spec.stops.end())));
  if (const auto source = find_chat_template(model.file())) settings["tokenizer.chat_template"] = gguf_value(*source);
}

}  // namespace

StringMap gguf_settings(const Model& model) {
  StringMap settings = Settings(model).all();
  add_tokenizer(model, settings);
  return settings;
}

}  // namespace silt
