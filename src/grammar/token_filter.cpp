#include "grammar/token_filter.h"

#include <algorithm>

#include "base/error.h"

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

TokenTree::Walk TokenTree::begin(const Grammar& grammar, Expr state) const {
  Walk walk{std::vector<uint32_t>((tokenizer_.size() + 31) / 32), std::vector(longest_ + 1, state)};
  for (const int32_t token : tokenizer_.stop_tokens()) {
    if (grammar.is_complete(state) && token < tokenizer_.size()) walk.mask[token / 32] |= 1U << token % 32;
  }
  return walk;
}

bool TokenTree::resume(Grammar& grammar, Walk& walk, size_t max_work) const {
  const size_t work_before = grammar.work();
  size_t index = walk.next;
  while (index < nodes_.size() && grammar.work() <= max_work) {
    const Node& node = nodes_[index];
    const Expr next = walk.states[node.depth + 1] = grammar.after(walk.states[node.depth], node.byte);
    if (next != Expr::nothing && node.token >= 0) walk.mask[node.token / 32] |= 1U << node.token % 32;
    index = next == Expr::nothing ? node.end : index + 1;
  }
  walk.next = index;
  walk.work += grammar.work() - work_before;
  return index == nodes_.size();
}

TokenFilter::TokenFilter(const TokenTree& tree, std::unique_ptr<Grammar> grammar, Expr start)
    : tree_(tree), grammar_(std::move(grammar)), state_(start), slice_end_(grammar_->work()) {
  allowed({});
}

bool TokenFilter::make_mask(Expr state) {
  constexpr size_t max_work_per_mask = 1000 * work_per_slice;
  TokenTree::Walk& walk = walks_[state];
  if (walk.mask.empty()) walk = tree_.begin(*grammar_, state);
  if (walk.work > max_work_per_mask) fail("the schema is too complex to follow; simplify it");
  if (!tree_.resume(*grammar_, walk, slice_end_)) return false;
  if (std::ranges::all_of(walk.mask, [](uint32_t word) { return word == 0; })) {
    fail("the reply has come to a point where no text fits the schema");
  }
  return true;
}

bool TokenFilter::prepare() {
  slice_end_ = std::min(slice_end_, grammar_->work()) + work_per_slice;  // an overrun is paid off by later slices
  return make_mask(state_);
}

std::span<const uint32_t> TokenFilter::allowed(std::span<const int32_t> drafts) {
  Expr state = state_;
  for (const int32_t token : drafts) {
    if (grammar_->work() > slice_end_) return {};
    state = grammar_->advance(state, tree_.tokenizer().bytes(token));
  }
  for (bool is_ready = make_mask(state); !is_ready; is_ready = prepare()) {
    if (!drafts.empty()) return {};
  }
  return walks_[state].mask;
}

void TokenFilter::accept(int32_t token) {
  constexpr size_t max_masks = 256;
  state_ = grammar_->advance(state_, tree_.tokenizer().bytes(token));
  if (grammar_->collect(state_) || walks_.size() >= max_masks) walks_.clear();
}

}  // namespace silt
