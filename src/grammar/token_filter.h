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

  // Bit t % 32 of word t / 32 is set if token t can follow. The stop tokens can once the state is complete.
  std::vector<uint32_t> allowed(Grammar& grammar, Expr state) const;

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

class TokenFilter {
 public:
  TokenFilter(const TokenTree& tree, std::unique_ptr<Grammar> grammar, Expr start)
      : tree_(tree), grammar_(std::move(grammar)), state_(start) {}

  // After the accepted tokens and then these. Valid until accept().
  std::span<const uint32_t> allowed(std::span<const int32_t> drafts);
  void accept(int32_t token);

 private:
  const TokenTree& tree_;
  std::unique_ptr<Grammar> grammar_;
  Expr state_;
  std::unordered_map<Expr, std::vector<uint32_t>> masks_;
};

}  // namespace silt
