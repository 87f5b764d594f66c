// The sampling parameters and the sampler state of a reply.
#pragma once

#include <list>
#include <optional>
#include <unordered_map>

#include "backend/batch.h"
#include "formats/model_file.h"

namespace silt {

// What a user has set; the rest is the model's recommendation.
struct SamplingChoices {
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repeat_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<uint64_t> seed;  // random if unset
};

// The model cards recommend by mode and by release, and the chat template is what tells the releases apart.
struct ReplyMode {
  bool thinking = false;
  bool thinks_by_default = true;
  bool keeps_reasoning = false;  // Qwen3.6 and later
};

// In order of precedence: the user's choices, the generation config, the model card, and greedy, as in transformers.
Sampling choose_sampling(const SamplingChoices& choices, const ModelFile& file, ReplyMode mode);

// The seed and token counts of one reply. Penalties count the reply's own tokens, not the prompt's.
class Sampler {
 public:
  // `settings.seen` has the biases, and is copied.
  explicit Sampler(const Sampling& settings);

  // The parameters of the next sample, or of the one after these drafts. Valid until accept().
  Sampling next(std::span<const int32_t> drafts = {});
  void accept(int32_t token);

 private:
  bool has_penalties() const;

  Sampling settings_;
  uint64_t sampled_count_ = 0;
  std::vector<TokenCount> seen_;
  std::unordered_map<int32_t, size_t> seen_index_;  // by token
  std::list<std::vector<TokenCount>> seen_with_drafts_;
};

}  // namespace silt
