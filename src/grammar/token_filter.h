// Which tokens may come next in a reply that follows a grammar.
#pragma once

#include <memory>
#include <span>

#include "grammar/grammar.h"
#include "tokenizer/tokenizer.h"

namespace silt {

// The tokens that are text, in the order of their bytes, so that all with a dead beginning are passed over at once.
class TokenTree {
 public:
  explicit TokenTree(const Tokenizer& tokenizer);

  // A pass over the tree, which can be taken up again.
  struct Walk {
    std::vector<uint32_t> mask;  // bit t % 32 of word t / 32 is set if token t can follow
    std::vector<Expr> states;    // by depth
    size_t next = 0;
    size_t work = 0;
  };

  // The stop tokens can follow once the state is complete.
  Walk begin(const Grammar& grammar, Expr state) const;

  // Goes on until the grammar's work passes `max_work`. Returns whether the mask is whole.
  bool resume(Grammar& grammar, Walk& walk, size_t max_work) const;

  const Tokenizer& tokenizer() const { return tokenizer_; }

 private:
  struct Node {
    uint8_t byte;
    int32_t depth;  // its parent is the last node before it that is one less deep
    int32_t token;  // that ends here, or -1
    int32_t end;    // of its descendants, which follow it
  };

  const Tokenizer& tokenizer_;
  std::vector<Node> nodes_;
  size_t longest_ = 0;
};

// Masks are made on the thread that serves all replies, so the work on them comes in time slices. Any call fails if the
// grammar passes its limits or leads into a dead end.
class TokenFilter {
 public:
  static constexpr size_t work_per_slice = 100'000;

  // Makes the first mask.
  TokenFilter(const TokenTree& tree, std::unique_ptr<Grammar> grammar, Expr start);

  // Works on the next mask for one slice. Returns whether it is ready.
  bool prepare();

  // After the accepted tokens and then these. Valid until accept(). A mask after drafts is empty if it is not ready
  // within the slice.
  std::span<const uint32_t> allowed(std::span<const int32_t> drafts);
  void accept(int32_t token);

 private:
  bool make_mask(Expr state);

  const TokenTree& tree_;
  std::unique_ptr<Grammar> grammar_;
  Expr state_;
  std::unordered_map<Expr, TokenTree::Walk> walks_;
  size_t slice_end_;  // in the grammar's work
};

}  // namespace silt
