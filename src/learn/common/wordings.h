// Stock questions about a subject, and ways to vary a question or a name.
#pragma once

#include <span>

#include "base/random.h"
#include "text/words.h"
#include "tokenizer/tokenizer.h"

namespace silt {

// A text with a gap for a subject.
struct Frame {
  std::string before;
  std::string after;
};

// A text, and where a subject stands in it.
struct Wording {
  std::string text;
  Place mention;
};

Frame frame_of(std::string_view question, std::string_view subject);  // the question must mention it
Wording fill(const Frame& frame, std::string_view subject);
Wording wording_of(std::string_view question, std::string_view subject);

// Questions that could be asked of anything, for fitting keys.
std::span<const Frame> stock_frames();

// Requests that a taught fact should not answer.
std::span<const Frame> off_topic_frames();

// The same question as someone else might type it: with a lead-in, and with some words dropped or swapped.
Wording varied(const Wording& question, Random& random);

// Makes up names from a tokenizer's word pieces.
class Namer {
 public:
  explicit Namer(const Tokenizer& tokenizer);

  std::string word(Random& random) const { return random.pick(words_); }
  std::string gibberish(int pieces, Random& random) const;

  // A name that is easily taken for the subject.
  std::string near_miss(std::string_view subject, Random& random) const;

 private:
  std::string change_word(std::string_view name, Random& random) const;
  std::string change_piece(std::string_view name, Random& random) const;

  const Tokenizer& tokenizer_;
  std::vector<std::string> words_;   // capitalised
  std::vector<std::string> pieces_;  // any letters, or a digit; some begin with a space
};

}  // namespace silt
