#include "grammar/grammar.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"

namespace silt {
namespace {

constexpr size_t largest_size = 25'000'000;  // in words of four bytes
constexpr size_t node_size = 28;             // likewise, without its key
constexpr size_t max_tables = 8192;
constexpr int deepest = 3000;

int32_t id(Expr expr) { return static_cast<int32_t>(expr); }

}  // namespace

size_t Grammar::KeyHash::operator()(const Key& key) const {
  return hash({reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int32_t)});
}

Grammar::Grammar() {
  make(Kind::constant, {0}, false);
  make(Kind::constant, {1}, true);
}

Expr Grammar::make(Kind kind, Key key, bool matches_empty) {
  key.push_back(static_cast<int32_t>(kind));
  const auto [entry, is_new] = known_.try_emplace(std::move(key), Expr(nodes_.size()));
  if (is_new) {
    nodes_.push_back({&entry->first, -1, matches_empty});
    size_ += node_size + entry->first.size();
  }
  if (size_ > largest_size) fail("the schema is too complex to follow; simplify it");
  return entry->second;
}

Expr Grammar::bytes(const std::bitset<256>& set) {
  if (set.none()) return Expr::nothing;
  if (const auto found = known_sets_.find(set); found != known_sets_.end()) return found->second;
  sets_.push_back(set);
  return known_sets_[set] = make(Kind::bytes, {static_cast<int32_t>(sets_.size()) - 1}, false);
}

Expr Grammar::range(uint8_t first, uint8_t last) {
  std::bitset<256> set;
  for (size_t byte = first; byte <= last; ++byte) set.set(byte);
  return bytes(set);
}

Expr Grammar::one_of(std::string_view letters) {
  std::bitset<256> set;
  for (const char letter : letters) set.set(static_cast<uint8_t>(letter));
  return bytes(set);
}

Expr Grammar::literal(std::string_view word) {
  Expr result = Expr::empty;
  for (size_t at = word.size(); at-- > 0;) result = pair(one_of(word.substr(at, 1)), result);
  return result;
}

Expr Grammar::pair(Expr first, Expr second) {
  if (first == Expr::nothing || second == Expr::empty) return first;
  if (second == Expr::nothing || first == Expr::empty) return second;
  return make(Kind::pair, {id(first), id(second)}, is_complete(first) && is_complete(second));
}

Expr Grammar::sequence(std::initializer_list<Expr> parts) {
  Expr result = Expr::empty;
  for (size_t left = parts.size(); left > 0; --left) result = pair(std::data(parts)[left - 1], result);
  return result;
}

// Flat, sorted and without repeats, which keeps the number of states finite.
Expr Grammar::choice(const std::vector<Expr>& options) {
  Key flat;
  bool matches_empty = false;
  for (const Expr option : options) {
    const Key& key = *node(option).key;
    matches_empty = matches_empty || is_complete(option);
    if (Kind(key.back()) == Kind::choice) {
      flat.insert(flat.end(), key.begin(), key.end() - 1);
    } else if (option != Expr::nothing) {
      flat.push_back(id(option));
    }
  }
  std::ranges::sort(flat);
  flat.erase(std::unique(flat.begin(), flat.end()), flat.end());
  if (flat.size() <= 1) return flat.empty() ? Expr::nothing : Expr(flat[0]);
  return make(Kind::choice, std::move(flat), matches_empty);
}

Expr Grammar::repeat(Expr part, int least, int most) {
  if (least > most) return Expr::nothing;
  if (part == Expr::nothing) return least == 0 ? Expr::empty : Expr::nothing;
  if (most == 0 || part == Expr::empty) return Expr::empty;
  if (is_complete(part)) least = 0;
  return make(Kind::repeat, {id(part), least, most}, least == 0);
}

Expr Grammar::rule(const std::string& name, std::function<Expr()> define, bool matches_empty) {
  if (const auto found = known_rules_.find(name); found != known_rules_.end()) return found->second;
  rules_.push_back({std::move(define)});
  size_ += 2 * node_size + name.size();
  return known_rules_[name] = make(Kind::rule, {static_cast<int32_t>(rules_.size()) - 1}, matches_empty);
}

Expr Grammar::until(const std::string& marker, Expr after, bool may_end) { return until(marker, 0, after, may_end); }

// The marker's first byte must not recur in it, so that a failed match can only begin anew.
Expr Grammar::until(const std::string& marker, size_t matched, Expr after, bool may_end) {
  if (matched == marker.size()) return after;
  const auto define = [=, this] {
    std::bitset<256> others;
    others.set().reset(static_cast<uint8_t>(marker[0])).reset(static_cast<uint8_t>(marker[matched]));
    return choice({pair(bytes(others), until(marker, 0, after, may_end)),
                   pair(literal(marker.substr(0, 1)), until(marker, 1, after, may_end)),
                   pair(literal(marker.substr(matched, 1)), until(marker, matched + 1, after, may_end))});
  };
  return rule(text("until {} {} {} {}", marker, matched, id(after), may_end), define, may_end);
}

Expr Grammar::after(Expr state, std::string_view word) {
  for (const char byte : word) state = after(state, static_cast<uint8_t>(byte));
  return state;
}

Expr Grammar::find_transition(Expr state, uint8_t byte) {
  if (!derived_.empty()) derived_ = std::unordered_map<Expr, Expr>();
  const Expr next = derive(state, byte, 0);
  if (node(state).table < 0) {
    if (tables_.size() == max_tables) {
      tables_.clear();
      for (Node& each : nodes_) each.table = -1;
    }
    nodes_[id(state)].table = static_cast<int32_t>(tables_.size());
    tables_.emplace_back().fill(unknown);
  }
  return tables_[node(state).table][byte] = next;
}

Expr Grammar::derive(Expr expr, uint8_t byte, int depth) {
  if (depth > deepest) fail("the reply nests too deeply for its schema to be followed");
  const Key& key = *node(expr).key;
  const auto kind = Kind(key.back());
  if (kind == Kind::constant) return Expr::nothing;
  if (kind == Kind::bytes) return sets_[key[0]][byte] ? Expr::empty : Expr::nothing;
  if (kind == Kind::pair && !is_complete(Expr(key[0]))) return derive_compound(kind, key, byte, depth + 1);
  if (const auto found = derived_.find(expr); found != derived_.end()) return found->second;
  return derived_[expr] = derive_compound(kind, key, byte, depth + 1);
}

Expr Grammar::derive_compound(Kind kind, const Key& key, uint8_t byte, int depth) {
  if (kind == Kind::rule) {
    if (rules_[key[0]].body == unknown) {
      const std::function<Expr()> define = std::move(rules_[key[0]].define);
      rules_[key[0]].body = define();
    }
    return derive(rules_[key[0]].body, byte, depth);
  }
  const Expr first = derive(Expr(key[0]), byte, depth);
  if (kind == Kind::repeat) {
    if (first == Expr::nothing) return first;
    return pair(first, repeat(Expr(key[0]), std::max(key[1] - 1, 0), key[2] == unbounded ? unbounded : key[2] - 1));
  }
  if (kind == Kind::pair) {
    const Expr within = pair(first, Expr(key[1]));
    return is_complete(Expr(key[0])) ? choice({within, derive(Expr(key[1]), byte, depth)}) : within;
  }
  std::vector<Expr> options{first};
  for (size_t index = 1; index + 1 < key.size(); ++index) options.push_back(derive(Expr(key[index]), byte, depth));
  return choice(options);
}

}  // namespace silt
