// Splits a streamed reply into reasoning and answer, in whole UTF-8 characters.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "tokenizer/tokenizer.h"

namespace silt {

struct ReplyText {
  std::string reasoning;
  std::string answer;
};

class ReplyParser {
 public:
  enum class Start : uint8_t {
    raw,       // everything is answer, tags included
    answer,    // the reply may open a think block itself
    thinking,  // the prompt has opened one
  };

  // With `whole_tags`, for a vocabulary that has a token for </think>, reasoning ends only at a tag that is fed in one
  // piece, and not at one that opens a quotation.
  explicit ReplyParser(Start start, bool whole_tags = false);

  // Where a reply to this chat prompt starts.
  static Start start_after(std::span<const PromptPart> prompt);

  // Each returns the new text, valid UTF-8. What may be the start of a character or a tag is held back.
  ReplyText feed(std::string_view bytes);
  ReplyText finish();

  bool thinking() const;

 private:
  enum class State : uint8_t { undecided, before_reasoning, reasoning, before_answer, answer };

  void take_characters(bool finished);
  ReplyText divide(bool finished);
  void decide(bool finished);
  void read_reasoning(std::string& reasoning, bool finished);
  size_t find_close(bool finished);
  bool drop_newlines();

  State state_;
  bool whole_tags_;
  char quote_ = 0;  // that is open in the reasoning's line
  char last_ = 0;
  std::string bytes_;    // the start of a character
  std::string pending_;  // whole characters
  std::string gap_;      // white space that is dropped if a tag follows it
};

}  // namespace silt
