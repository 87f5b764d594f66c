// Byte-level BPE, as the model's own files define it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "formats/model_file.h"

namespace silt {

// A part of a prompt. Control tokens are recognised only where the template wrote them, never in a user's text.
// Otherwise a prompt is encoded as if its parts were one string.
struct PromptPart {
  std::string text;
  bool from_user = false;

  bool operator==(const PromptPart&) const = default;
};

class PromptTooLong : public Error {
 public:
  using Error::Error;
};

// Safe to use from several threads.
class Tokenizer {
 public:
  explicit Tokenizer(const ModelFile& file);
  ~Tokenizer();

  // Neither adds a start token. Both fail on text that is not UTF-8, and raw text may hold control tokens anywhere.
  // With a `context`, they throw PromptTooLong as soon as the text proves far longer. What is only somewhat longer is
  // encoded, so that its refusal can say by how much.
  std::vector<int32_t> encode(std::string_view raw, std::optional<int> context = {}) const;
  std::vector<int32_t> encode(std::span<const PromptPart> prompt, std::optional<int> context = {}) const;

  // A token may end inside a character. One without text, such as padding, gives nothing.
  std::string_view bytes(int32_t token) const;
  std::string decode(std::span<const int32_t> tokens) const;

  int size() const;  // one past the last token that has text
  bool is_control(int32_t token) const;

  std::optional<int32_t> start_token() const;    // the files' BOS
  std::optional<int32_t> end_token() const;      // the files' EOS
  bool adds_start_token() const;                 // whether raw text should begin with it
  std::optional<int32_t> closing_token() const;  // what raw text should end with, for an embedding model

  // All that end a reply: those that any of the files name, and the end-of-turn and end-of-text tokens.
  const std::vector<int32_t>& stop_tokens() const;

 private:
  struct Tables;
  std::unique_ptr<const Tables> tables_;
};

}  // namespace silt
