#include "models/embedding_config.h"

#include <algorithm>

#include "base/error.h"
#include "formats/json.h"
#include "formats/json_value.h"
#include "models/config.h"

namespace silt {
namespace {

constexpr size_t largest_module_list = 1'000'000;
constexpr Names pooling_type{.gguf = "pooling_type"};

Metadata read_settings(const Path& path) {
  Metadata settings{.source = path.string()};
  if (std::filesystem::exists(path)) read_json_metadata(path, "", settings);
  return settings;
}

Pooling read_gguf_pooling(const ModelFile& file) {
  switch (const int number = ModelConfig(file).count(pooling_type)) {
    case 1:
      return Pooling::mean;
    case 2:
      return Pooling::first;
    case 3:
      return Pooling::last;
    default:
      fail("{} has the pooling_type {}; silt pools by the mean (1), the first token (2) or the last (3)",
           file.path.string(), number);
  }
}

// Older files have a flag for each mode, and newer ones a name.
Pooling read_pooling_mode(const Metadata& settings) {
  constexpr std::string_view flag_prefix = "pooling_mode_";
  std::string mode;
  for (const auto& [key, unused] : settings.entries) {
    if (key.starts_with(flag_prefix) && settings.flag(key))
      mode += (mode.empty() ? "" : " and ") + key.substr(flag_prefix.size());
  }
  if (mode.empty() || settings.has("pooling_mode")) mode = settings.string("pooling_mode");
  if (mode == "mean" || mode == "mean_tokens") return Pooling::mean;
  if (mode == "cls" || mode == "cls_token") return Pooling::first;
  if (mode == "lasttoken") return Pooling::last;
  fail("{}: pooling by {} is not supported, only mean, cls or lasttoken", settings.source, printable(mode));
}

// Checks the modules that follow the transformer, and returns the settings of the one that pools.
std::optional<Metadata> read_modules(const Path& folder) {
  const Path path = folder / "modules.json";
  if (!std::filesystem::exists(path)) return std::nullopt;
  const JsonValue modules = JsonValue::parse(read_file(path, largest_module_list), path.string());
  std::optional<Metadata> pooling;
  for (const JsonValue& module : modules.items()) {
    const std::string_view type = module["type"].string();
    if (type.ends_with(".Pooling")) {
      const std::string name = text("{}/config.json", module["path"].string());
      if (!stays_inside(name)) fail("{} names {}, which is outside its folder", path.string(), printable(name));
      pooling = Metadata{.source = (folder / name).string()};
      read_json_metadata(folder / name, "", *pooling);
    } else if (!type.ends_with(".Transformer") && !type.ends_with(".Normalize")) {
      fail("{} lists the module '{}'; silt runs Transformer, Pooling and Normalize", path.string(), printable(type));
    }
  }
  return pooling;
}

// Each version of sentence-transformers has kept the activation in another place.
bool read_sigmoid(const Metadata& model, const Metadata& wrapper) {
  for (const auto& [settings, key] : {std::pair{&wrapper, "activation_fn"},
                                      {&model, "sentence_transformers.activation_fn"},
                                      {&model, "sbert_ce_default_activation_function"}}) {
    if (!settings->has(key)) continue;
    const std::string& name = settings->string(key);
    if (name.ends_with(".Sigmoid") || name.ends_with(".Identity")) return name.ends_with(".Sigmoid");
    fail("{}: the activation '{}' is not supported, only Sigmoid or Identity", settings->source, printable(name));
  }
  return true;
}

void read_prompts(const Metadata& wrapper, EmbeddingConfig& config) {
  constexpr std::string_view prefix = "prompts.";
  for (const auto& [key, unused] : wrapper.entries) {
    if (key.starts_with(prefix)) config.prompts[key.substr(prefix.size())] = wrapper.string(key);
  }
  if (wrapper.has("default_prompt_name")) config.default_prompt = wrapper.string("default_prompt_name");
}

void read_input_rules(const Path& folder, EmbeddingConfig& config) {
  const Metadata transformer = read_settings(folder / "sentence_bert_config.json");
  const Metadata tokenizer = read_settings(folder / "tokenizer_config.json");
  const double limit = transformer.has("max_seq_length")   ? transformer.number("max_seq_length")
                       : tokenizer.has("model_max_length") ? tokenizer.number("model_max_length")
                                                           : INT32_MAX;
  config.max_tokens = static_cast<int>(std::clamp<double>(limit, 0, INT32_MAX));
  config.lower_case = transformer.has("do_lower_case") && transformer.flag("do_lower_case");
}

}  // namespace

bool is_bert(const ModelFile& file) {
  const std::string name = ModelConfig(file).architecture();
  return name == "bert" || name == "nomic_bert" || name == "nomic-bert";
}

bool is_embedding_model(const ModelFile& file) {
  const ModelConfig config(file);
  if (is_bert(file)) return true;
  return config.is_gguf() ? config.count(pooling_type) != 0 : std::filesystem::exists(file.path / "modules.json");
}

EmbeddingConfig read_embedding_config(const ModelFile& file) {
  EmbeddingConfig config{.reranks = file.has("classifier.weight") || file.has("cls.output.weight")};
  if (file.container == Container::gguf) {
    if (!config.reranks) config.pooling = read_gguf_pooling(file);
    return config;
  }
  const std::optional<Metadata> pooling = read_modules(file.path);
  const Metadata wrapper = read_settings(file.path / "config_sentence_transformers.json");
  read_prompts(wrapper, config);
  read_input_rules(file.path, config);
  if (config.reranks) {
    config.sigmoid = read_sigmoid(file.metadata, wrapper);
    return config;
  }
  if (!pooling) {
    fail("{} has no modules.json that says how to pool its states; if the hub has one, silt pull fetches it",
         file.path.string());
  }
  config.pooling = read_pooling_mode(*pooling);
  const bool has_prompt = std::ranges::any_of(config.prompts, [](const auto& entry) { return !entry.second.empty(); });
  if (has_prompt && pooling->has("include_prompt") && !pooling->flag("include_prompt")) {
    fail("{}: leaving the prompt out of the pooling (include_prompt) is not supported", pooling->source);
  }
  return config;
}

}  // namespace silt
