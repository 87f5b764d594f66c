// Synthetic queries: the model writes the questions that a fact answers. A poor one cannot teach a falsehood, since
// the reply is always the fact itself. A small model repeats itself, so it is asked in several ways.
#pragma once

#include <map>

#include "base/random.h"
#include "learn/write/completions.h"
#include "learn/write/word_tokens.h"
#include "learn/write/worked_examples.h"

namespace silt {

class QuestionWriter {
 public:
  explicit QuestionWriter(ModelRunner& runner) : runner_(runner) {}

  // Sets their `questions` and `unrelated`, from each fact alone.
  void write(std::span<Fact* const> facts);

 private:
  using Questions = std::vector<std::vector<std::string>>;  // by fact

  const CachedPrefix& examples(Task task);
  std::vector<CachedPrefix> prefill_notes(std::span<Fact* const> facts, Task task);
  Questions sample(std::span<Fact* const> facts, Task task, int each,
                   const std::function<Completion(size_t, Random&)>& prompt);
  Tokens banned(std::string_view passage, std::string_view answer, Random& random);

  Questions ask_freely(std::span<Fact* const> facts);
  Questions ask_for_phrases(std::span<Fact* const> facts);
  Questions ask_in_chat(std::span<Fact* const> facts);
  Questions ask_on_words(std::span<Fact* const> facts);
  Questions reword(std::span<Fact* const> facts, int each, const Questions& originals);

  ModelRunner& runner_;
  std::optional<WordTokens> word_tokens_;
  std::map<Task, CachedPrefix> examples_;
};

}  // namespace silt
