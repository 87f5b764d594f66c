// Synthetic queries: the model writes the questions that a fact answers. A poor one cannot teach a falsehood, since
// the reply is always the fact itself.
#pragma once

#include "learn/write/completions.h"

namespace silt {

class QuestionWriter {
 public:
  explicit QuestionWriter(ModelRunner& runner) : runner_(runner) {}

  // Sets their `questions`, from each fact alone.
  void write(std::span<Fact* const> facts);

 private:
  struct Rewording {
    Fact* fact;
    std::string question;
    uint64_t seed;
  };

  std::vector<std::vector<std::string>> ask_about(std::span<Fact* const> facts, bool with_answers);
  std::vector<std::string> reword(std::span<const Rewording> wanted);

  ModelRunner& runner_;
  std::array<std::optional<CachedPrefix>, 2> notes_;  // without answers, and with them
  std::optional<CachedPrefix> rewordings_;
};

}  // namespace silt
