// Languages of bytes, as expressions that are matched by derivatives: what must follow a byte is again an expression.
// Equal expressions are one, so they serve as the states of an automaton that is built only as far as it is walked.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace silt {

enum class Expr : int32_t {
  nothing,  // matches no text; no other expression is a dead end
  empty,    // matches ""
};

// Any call fails once the grammar has grown too large or too deep.
class Grammar {
 public:
  static constexpr int unbounded = INT32_MAX;

  Grammar();
  Grammar(const Grammar&) = delete;
  Grammar& operator=(const Grammar&) = delete;

  Expr bytes(const std::bitset<256>& set);
  Expr range(uint8_t first, uint8_t last);
  Expr one_of(std::string_view letters);
  Expr literal(std::string_view word);
  Expr sequence(std::initializer_list<Expr> parts);
  Expr choice(const std::vector<Expr>& options);
  Expr optional(Expr part) { return choice({Expr::empty, part}); }
  Expr repeat(Expr part, int least, int most);

  // An expression that is made when it is first needed, so it may refer to itself. The same name gives the same rule.
  Expr rule(const std::string& name, std::function<Expr()> define, bool matches_empty = false);
  std::string new_name() { return std::to_string(names_++) + ":"; }

  // Any bytes up to and with the first `marker`, and then `after`. With `may_end`, also any bytes without a marker.
  Expr until(const std::string& marker, Expr after, bool may_end = false);

  Expr after(Expr state, uint8_t byte) {
    const int32_t table = node(state).table;
    const Expr known = table < 0 ? unknown : tables_[table][byte];
    return known == unknown ? find_transition(state, byte) : known;
  }
  Expr after(Expr state, std::string_view word);

  bool is_complete(Expr state) const { return node(state).matches_empty; }

 private:
  static constexpr Expr unknown{-1};

  enum class Kind : uint8_t { constant, bytes, pair, choice, repeat, rule };

  // By kind, `key` holds: the set's index; two parts; the options; the part and its two counts; the rule's index.
  using Key = std::vector<int32_t>;
  struct KeyHash {
    size_t operator()(const Key& key) const;
  };
  struct Node {
    const Key* key;  // ends with the kind
    int32_t table;
    bool matches_empty;
  };
  struct Rule {
    std::function<Expr()> define;
    Expr body = unknown;
  };

  const Node& node(Expr expr) const { return nodes_[static_cast<size_t>(expr)]; }
  Expr make(Kind kind, Key key, bool matches_empty);
  Expr pair(Expr first, Expr second);
  Expr until(const std::string& marker, size_t matched, Expr after, bool may_end);
  Expr find_transition(Expr state, uint8_t byte);
  Expr derive(Expr expr, uint8_t byte, int depth);
  Expr derive_compound(Kind kind, const Key& key, uint8_t byte, int depth);

  std::vector<Node> nodes_;
  std::unordered_map<Key, Expr, KeyHash> known_;
  size_t size_ = 0;
  std::vector<std::bitset<256>> sets_;
  std::unordered_map<std::bitset<256>, Expr> known_sets_;
  std::vector<Rule> rules_;
  std::map<std::string, Expr> known_rules_;
  int names_ = 0;
  std::vector<std::array<Expr, 256>> tables_;
  std::unordered_map<Expr, Expr> derived_;  // for the byte at hand
};

}  // namespace silt
