#include "embedding/encoder_input.h"

#include <algorithm>

#include "models/embedding_config.h"

namespace silt {

InputTokenizer::InputTokenizer(const ModelFile& file, bool lower_case, int max_tokens) : max_tokens_(max_tokens) {
  constexpr int min_tokens = 5;  // a pair of single tokens, with its three special ones
  if (max_tokens < min_tokens) fail("a limit of {} tokens leaves no room for an input", max_tokens);
  if (is_bert(file)) {
    word_piece_.emplace(file, lower_case);
    start_ = word_piece_->start_token();
    end_ = word_piece_->separator_token();
    return;
  }
  if (lower_case) fail("{}: do_lower_case is supported for WordPiece alone", file.path.string());
  bpe_.emplace(file);
  if (bpe_->adds_start_token()) start_ = bpe_->start_token();
  end_ = bpe_->closing_token();
}

std::vector<int32_t> InputTokenizer::encode(const std::string& content) const {
  return word_piece_ ? word_piece_->encode(content) : bpe_->encode(std::vector<PromptPart>{{content, true}});
}

EncoderInput InputTokenizer::single(std::span<const int32_t> tokens) const {
  const size_t kept = std::min(tokens.size(), max_tokens_ - (start_ ? 1 : 0) - (end_ ? 1 : 0));
  EncoderInput input{.dropped = static_cast<int>(tokens.size() - kept)};
  if (start_) input.tokens.push_back(*start_);
  input.tokens.insert(input.tokens.end(), tokens.begin(), tokens.begin() + kept);
  if (end_) input.tokens.push_back(*end_);
  return input;
}

// Longest-first truncation: the shorter text keeps up to half of the room, and the longer gets the rest.
EncoderInput InputTokenizer::pair(std::span<const int32_t> first, std::span<const int32_t> second) const {
  const size_t room = max_tokens_ - 3;
  const size_t shorter = std::min({first.size(), second.size(), room / 2});
  const size_t longer = std::min(std::max(first.size(), second.size()), room - shorter);
  const bool first_is_longer = first.size() > second.size();
  EncoderInput input = single(first.first(first_is_longer ? longer : shorter));
  input.second_segment = static_cast<int>(input.tokens.size());
  input.dropped = static_cast<int>(first.size() + second.size() - shorter - longer);
  input.tokens.insert(input.tokens.end(), second.begin(), second.begin() + (first_is_longer ? shorter : longer));
  input.tokens.push_back(*end_);
  return input;
}

}  // namespace silt
