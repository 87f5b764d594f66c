// Languages of bytes, as expressions that are matched by Brzozowski derivatives: what must follow a byte is again an
// expression. Equal expressions are one (hash consing), so they serve as the states of a lazily built automaton.
// grammar.cpp builds and simplifies expressions; derivatives.cpp walks them.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace silt {

enum class Expr : int32_t {
  nothing,     // matches no text
  empty,       // matches ""
  everything,  // matches any bytes
};

using ByteSet = std::bitset<256>;

// Any call fails once the grammar has grown too large or too deep, or if it takes too many steps.
class Grammar {
 public:
  static constexpr int unbounded = INT32_MAX;

  Grammar();
  Grammar(const Grammar&) = delete;
  Grammar& operator=(const Grammar&) = delete;

  Expr bytes(const ByteSet& set);
  Expr range(uint8_t first, uint8_t last);
  Expr one_of(std::string_view letters);
  Expr literal(std::string_view word);
  Expr sequence(std::initializer_list<Expr> parts);
  Expr choice(const std::vector<Expr>& options);
  Expr optional(Expr part) { return choice({Expr::empty, part}); }
  Expr repeat(Expr part, int min, int max);
  Expr containing(Expr part) { return sequence({Expr::everything, part, Expr::everything}); }

  // These can lead into dead ends: states other than `nothing` that no text completes.
  Expr all_of(const std::vector<Expr>& parts);
  Expr complement(Expr part);
  Expr without(Expr part, Expr excluded) { return all_of({part, complement(excluded)}); }

  // The same language without its dead ends, as far as a bounded search finds them.
  Expr viable(Expr part);

  // An expression that is made when it is first needed, so it may refer to itself. The same name gives the same rule.
  Expr rule(const std::string& name, std::function<Expr()> define, bool matches_empty = false);
  std::string new_name() { return std::to_string(names_++) + ":"; }

  // A forward declaration, for recursion. It must be defined before it is walked.
  Expr declare(bool matches_empty, bool has_dead_ends);
  void define(Expr declared, Expr body);

  // `part`, and after it what `then` makes of the text that `part` matched, which must begin with a byte of `follow`.
  // Only advance() records that text, unless `always` is set; otherwise `then` gets none.
  using Continuation = std::function<Expr(const std::optional<std::string>&)>;
  Expr capture(Expr part, Expr follow, bool always, Continuation then);

  // Looks ahead, through a cache of transitions.
  Expr after(Expr state, uint8_t byte) {
    const int32_t table = node(state).table;
    const Expr known = table < 0 ? unknown : tables_[table][byte];
    return known == unknown ? find_transition(state, byte) : known;
  }

  // Moves on by text that is really written.
  Expr advance(Expr state, std::string_view written);

  bool is_complete(Expr state) const { return node(state).matches_empty; }

  // Garbage collection, once enough states have been made: frees those that walking gave, except for `keep`.
  // Returns whether it did.
  bool collect(Expr keep);

  // Collects garbage.
  bool matches(Expr start, std::string_view whole);

  // The steps taken so far. Each is some tens of nanoseconds.
  size_t work() const { return work_; }

 private:
  static constexpr Expr unknown{-1};

  // The operands are in the comments.
  enum class Kind : uint8_t {
    unused,
    constant,    // its own index
    bytes,       // none; the set is `first`
    pair,        // two parts
    choice,      // the options, sorted
    all_of,      // the parts, sorted
    complement,  // the part
    viable,      // the part
    repeat,      // the part, and its two counts
    capture,     // the part, the text so far as a chain of pairs, the bytes that may follow, the index in captures_
    rule,        // the index in rules_
  };
  enum class Life : uint8_t { unknown, live, dead };

  struct Node {
    ByteSet first;  // no text begins with another byte
    uint32_t begin = 0;
    uint32_t size = 0;  // of its operands
    uint32_t hash = 0;
    uint32_t shape = 0;    // a hash that ignores the counts of repeats
    int32_t distance = 0;  // an estimate of the length of its shortest text
    int32_t table = -1;
    uint32_t derived_in = 0;  // the memo that `derived` belongs to
    Expr derived = Expr::nothing;
    Kind kind = Kind::unused;
    Life life = Life::unknown;
    bool matches_empty = false;
    bool has_dead_ends = false;
    bool has_counts = false;
    bool is_pinned = false;  // a caller may hold it
  };
  struct Rule {
    std::function<Expr()> define;
    Expr body = unknown;
    uint32_t entered_in = 0;  // the derivation that is within it
    bool was_reentered = false;
  };
  struct Capture {
    Continuation then;
    bool always;
    std::map<std::optional<std::string>, Expr> known;
  };
  // The derivative that is being taken.
  struct Derivation {
    uint32_t number = 0;  // 0 while a caller builds expressions
    uint32_t memo = 0;    // marks the results that may be reused
    uint8_t byte = 0;
    bool records = false;
    ByteSet alike;  // its derivative class: the bytes that would have given the same result
  };
  class Scope;

  const Node& node(Expr expr) const { return nodes_[static_cast<size_t>(expr)]; }
  Node& node(Expr expr) { return nodes_[static_cast<size_t>(expr)]; }
  int32_t operand(Expr expr, size_t index) const { return operands_[node(expr).begin + index]; }
  Expr part(Expr expr, size_t index = 0) const { return Expr(operand(expr, index)); }
  size_t count_parts(const Node& of) const;

  void spend(size_t steps);
  Expr make(Kind kind, std::span<const int32_t> operands);
  Expr make(Kind kind, std::initializer_list<int32_t> operands) { return make(kind, std::span(operands)); }
  Expr add(const Node& added);
  void describe(Node& made) const;
  void rehash(size_t slots);
  Expr pair(Expr first, Expr second);
  std::vector<int32_t> flatten(Kind kind, const std::vector<Expr>& parts, Expr neutral);
  void merge_counts(std::vector<int32_t>& options);
  bool covers(Expr wide, Expr narrow, int depth);
  Expr join(Expr a, Expr b, int depth);

  void drop_tables();
  Expr find_transition(Expr state, uint8_t byte);
  Expr derive_anew(Expr expr, uint8_t byte, bool records, int depth);
  Expr derive(Expr expr, int depth);
  Expr derive_compound(Expr expr, int depth);
  Expr derive_capture(Expr expr, int depth);
  Expr derive_rule(int32_t index, int depth);
  Expr prepend(Expr first, Expr rest);
  Expr viable(Expr part, int depth);
  Life known_life(Expr expr) const;
  bool is_live(Expr start, int depth);

  std::vector<Node> nodes_;
  std::vector<int32_t> operands_;
  std::vector<Expr> slots_;  // a hash table with linear probing
  std::vector<Expr> unused_;
  size_t next_collection_;  // in nodes
  std::unordered_map<ByteSet, Expr> known_sets_;
  std::vector<Rule> rules_;
  std::unordered_map<std::string, Expr> known_rules_;
  std::vector<Capture> captures_;
  int names_ = 0;
  std::vector<std::array<Expr, 256>> tables_;
  std::vector<Expr> with_tables_;
  Derivation now_;
  uint32_t derivations_ = 0;
  int search_halvings_ = 0;
  size_t work_ = 0;
  size_t work_limit_;
};

}  // namespace silt
