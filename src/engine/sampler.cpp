#include "engine/sampler.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/hash.h"
#include "models/config.h"

namespace silt {
namespace {

Sampling model_card_defaults(Family family, ReplyMode mode) {
  if (family == Family::qwen3) {
    return mode.thinking ? Sampling{.temperature = 0.6F, .top_k = 20, .top_p = 0.95F}
                         : Sampling{.temperature = 0.7F, .top_k = 20, .top_p = 0.8F};
  }
  if (family != Family::qwen35 && family != Family::qwen4) return {};
  if (mode.thinking) {
    return {.temperature = 1, .top_k = 20, .top_p = 0.95F, .presence_penalty = mode.keeps_reasoning ? 0 : 1.5F};
  }
  return mode.thinks_by_default ? Sampling{.temperature = 0.7F, .top_k = 20, .top_p = 0.8F, .presence_penalty = 1.5F}
                                : Sampling{.temperature = 1, .top_k = 20, .presence_penalty = 2};
}

void apply_generation_config(const Metadata& metadata, Sampling& sampling) {
  const auto read = [&](Names names, double low, double high, auto& field) {
    for (const std::string& key : {text("generation.{}", names.hub), text("general.sampling.{}", names.gguf)}) {
      if (!metadata.has(key)) continue;
      const double value = metadata.number(key);
      if (value >= low && value <= high) {
        field = static_cast<std::remove_reference_t<decltype(field)>>(value);
      } else {
        fail("{}: {} is {}, but must be from {} to {}", metadata.source, key, value, low, high);
      }
    }
  };
  const bool has_do_sample = metadata.has("generation.do_sample");
  if (has_do_sample) sampling.temperature = 1;
  read({"temperature", "temp"}, 0, 100, sampling.temperature);
  read({"top_k", "top_k"}, -1, 1e9, sampling.top_k);
  read({"top_p", "top_p"}, 0, 1, sampling.top_p);
  read({"min_p", "min_p"}, 0, 1, sampling.min_p);
  read({"repetition_penalty", "penalty_repeat"}, 0.01, 100, sampling.repeat_penalty);
  sampling.top_k = std::max(0, sampling.top_k);
  if (has_do_sample && !metadata.flag("generation.do_sample")) sampling.temperature = 0;
}

}  // namespace

Sampling choose_sampling(const SamplingChoices& choices, const ModelFile& file, ReplyMode mode) {
  Sampling sampling = model_card_defaults(ModelConfig(file).family(), mode);
  const bool has_card = sampling.temperature > 0;
  if (!has_card || mode.thinking == mode.thinks_by_default)
    apply_generation_config(file.metadata, sampling);  // it has one mode
  sampling.temperature = choices.temperature.value_or(sampling.temperature);
  sampling.top_k = choices.top_k.value_or(sampling.top_k);
  sampling.top_p = choices.top_p.value_or(sampling.top_p);
  sampling.min_p = choices.min_p.value_or(sampling.min_p);
  sampling.repeat_penalty = choices.repeat_penalty.value_or(sampling.repeat_penalty);
  sampling.frequency_penalty = choices.frequency_penalty.value_or(0);
  // A card's penalty belongs to its sampling: whoever asks for temperature 0 expects the likeliest token.
  sampling.presence_penalty =
      choices.presence_penalty.value_or(sampling.temperature > 0 ? sampling.presence_penalty : 0);
  sampling.seed = choices.seed ? *choices.seed : std::random_device()();
  return sampling;
}

Sampler::Sampler(const Sampling& settings) : settings_(settings), seen_(settings.seen.begin(), settings.seen.end()) {
  for (const TokenCount& biased : seen_) seen_index_.emplace(biased.token, seen_index_.size());
}

bool Sampler::has_penalties() const {
  return settings_.repeat_penalty != 1 || settings_.presence_penalty != 0 || settings_.frequency_penalty != 0;
}

Sampling Sampler::next(std::span<const int32_t> drafts) {
  Sampling sampling = settings_;
  sampling.seed = mix(mix(settings_.seed, 0), sampled_count_ + drafts.size());
  sampling.seen = seen_;
  if (drafts.empty() || !has_penalties()) return sampling;
  std::vector<TokenCount>& seen = seen_with_drafts_.emplace_back(seen_);
  for (const int32_t token : drafts) {
    const auto place = std::ranges::find(seen, token, &TokenCount::token);
    ++(place == seen.end() ? seen.emplace_back(TokenCount{token, 0}) : *place).count;
  }
  sampling.seen = seen;
  return sampling;
}

void Sampler::accept(int32_t token) {
  ++sampled_count_;
  seen_with_drafts_.clear();
  if (!has_penalties()) return;
  const auto [place, is_new] = seen_index_.try_emplace(token, seen_.size());
  if (is_new) seen_.push_back({token, 0});
  ++seen_[place->second].count;
}

}  // namespace silt
