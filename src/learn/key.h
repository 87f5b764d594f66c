// A subject's key: a direction in the MLP's input that scores 1 on the subject's last token, and little elsewhere.
#pragma once

#include "learn/background.h"
#include "learn/fact.h"

namespace silt {

// The rows that shaped a key, which are enough to fit it again.
struct KeyRows {
  HostTensor rows;
  std::vector<float> bounds;  // by row: 1 is a score to reach, and anything less is one to stay under
};

struct Key {
  std::vector<float> weights;
  std::vector<float> unit;  // as the background's
  KeyRows support;
  float stray = 0;  // the share of the background's rows that it fires on, where they do not name the subject
};

// Each key depends on its own subject's facts alone.
std::vector<Key> fit_keys(Pupil& pupil, const Background& background, const Namer& namer,
                          std::span<const Subject* const> subjects);

// The key that also keeps away from these rows.
std::vector<float> refit_key(const Background& background, const KeyRows& support, const Matrix& rivals);

// Sets the gate and up rows of the subject's two neurons. They open at two scores and pull opposite ways, which makes
// a plateau: what they add does not depend on the wording.
void set_key(Subject& subject, const Key& key);
void set_gates(Subject& subject, std::span<const float> key);  // for weights that were fitted again
void set_value(Subject& subject, std::span<const float> value);

// How much of the value the two neurons add for this input: near 0 or near 1, but for a narrow slope.
float activation(const Subject& subject, std::span<const float> input);

// Whether the text of these tokens ends by naming the subject.
bool ends_in_mention(const Tokenizer& tokenizer, std::span<const int32_t> tokens, std::string_view subject);

}  // namespace silt
