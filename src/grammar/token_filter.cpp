#include "grammar/token_filter.h"

#include <algorithm>

namespace silt {

TokenTree::TokenTree(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {
  std::vector<std::pair<std::string_view, int32_t>> tokens;
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    const bool is_text = !tokenizer.is_control(token) && std::ranges::count(tokenizer.stop_tokens(), token) == 0;
    if (is_text && !tokenizer.bytes(token).empty()) tokens.emplace_back(tokenizer.bytes(token), token);
  }
  std::ranges::sort(tokens);

  std::vector<size_t> path;
  const auto close_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes_[path.back()].end = static_cast<int32_t>(nodes_.size());
  };
  std::string_view previous;
  for (const auto& [bytes, token] : tokens) {
    const auto shared = static_cast<size_t>(std::ranges::mismatch(bytes, previous).in1 - bytes.begin());
    close_to(std::min(shared, bytes.size() - 1));  // a second token of the same bytes gets a node of its own
    while (path.size() < bytes.size()) {
      nodes_.push_back({static_cast<uint8_t>(bytes[path.size()]), static_cast<int32_t>(path.size()), -1, 0});
      path.push_back(nodes_.size() - 1);
    }
    nodes_.back().token = token;
    longest_ = std::max(longest_, bytes.size());
    previous = bytes;
  }
  close_to(0);
}

std::vector<uint32_t> TokenTree::allowed(Grammar& grammar, Expr state) const {
  std::vector<uint32_t> mask((tokenizer_.size() + 31) / 32);
  const auto allow = [&](int32_t token) { mask[token / 32] |= 1U << token % 32; };
  std::vector<Expr> states(longest_ + 1, state);  // by depth
  for (size_t index = 0; index < nodes_.size();) {
    const Node& node = nodes_[index];
    const Expr next = states[node.depth + 1] = grammar.after(states[node.depth], node.byte);
    if (next != Expr::nothing && node.token >= 0) allow(node.token);
    index = next == Expr::nothing ? node.end : index + 1;
  }
  for (const int32_t token : tokenizer_.stop_tokens()) {
    if (grammar.is_complete(state) && token < tokenizer_.size()) allow(token);
  }
  return mask;
}

std::span<const uint32_t> TokenFilter::allowed(std::span<const int32_t> drafts) {
  Expr state = state_;
  for (const int32_t token : drafts) state = grammar_->after(state, tree_.tokenizer().bytes(token));
  std::vector<uint32_t>& mask = masks_[state];
  if (mask.empty()) mask = tree_.allowed(*grammar_, state);
  return mask;
}

void TokenFilter::accept(int32_t token) {
  constexpr size_t max_masks = 256;
  if (masks_.size() >= max_masks) masks_.clear();
  state_ = grammar_->after(state_, tree_.tokenizer().bytes(token));
}

}  // namespace silt
