// A subject's key: a direction in the MLP's input that scores 1 on the subject's last token, and little elsewhere.
#pragma once

#include "learn/train/background.h"
#include "learn/train/key_fit.h"
#include "pocket/fact.h"

namespace silt {

struct Key {
  std::vector<float> weights;
  std::vector<float> unit;  // as the background's
  KeyRows support;
  float stray = 0;  // the share of the background's rows that it fires on, where they do not name the subject
};

// What decides whether a subject's neurons fire.
struct Gating {
  std::span<const float> key;
  std::span<const float> unit;
};

inline Gating gating_of(const Subject& subject) {
  return {subject.key, std::span(subject.up).first(subject.key.size())};
}

// Each key depends on its own subject's facts alone.
std::vector<Key> fit_keys(ModelRunner& runner, const Background& background, const Namer& namer,
                          std::span<const Subject* const> subjects);

// By row, the key's score, raised by as much as an unsteady unit lowers the gate's threshold there.
// Where the unit is so faint that the neurons could add little, it is 0: no key could keep all those gates shut.
std::vector<float> gate_scores(const Background& background, const HostTensor& half_rows, const Gating& gating);
inline constexpr float clash_score = 0.4F;  // over which a row is too near to firing

// Finds the rows that clash most.
using Miner = std::function<Matrix(const Gating&)>;

// The subject's key, changed to keep away from what the miner finds.
std::vector<float> refit_key(const Background& background, const Tokenizer& tokenizer, const Subject& subject,
                             const KeyRows& support, const Miner& rivals);

// Whether the text of these tokens ends by naming the subject.
bool ends_in_mention(const Tokenizer& tokenizer, std::span<const int32_t> tokens, std::string_view subject);

}  // namespace silt
