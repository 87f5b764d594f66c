#include "grammar/grammar.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/hash.h"

namespace silt {
namespace {

constexpr size_t max_nodes = 1'000'000;
constexpr size_t max_operands = 8'000'000;
constexpr size_t max_rules = 200'000;
constexpr size_t max_building_work = 200'000'000;
constexpr size_t nodes_between_collections = 100'000;
constexpr size_t merge_window = 8;      // how many options of its shape an option is compared with
constexpr int deepest_comparison = 64;  // in covers() and join()

int32_t id(Expr expr) { return static_cast<int32_t>(expr); }

[[noreturn]] void fail_as_too_complex() { fail("the schema is too complex to follow; simplify it"); }

void sort_uniquely(std::vector<int32_t>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

Grammar::Grammar() : slots_(256, unknown), next_collection_(nodes_between_collections), work_limit_(max_building_work) {
  make(Kind::constant, {0});
  node(make(Kind::constant, {1})).matches_empty = true;
  node(make(Kind::constant, {2})).matches_empty = true;
  node(Expr::everything).first.set();
}

void Grammar::spend(size_t steps) {
  work_ += steps;
  if (work_ > work_limit_) fail_as_too_complex();
}

// How many of its first operands are expressions.
size_t Grammar::count_parts(const Node& of) const {
  if (of.kind == Kind::constant || of.kind == Kind::rule) return 0;
  return of.kind == Kind::repeat ? 1 : of.kind == Kind::capture ? 3 : of.size;
}

Expr Grammar::make(Kind kind, std::span<const int32_t> operands) {
  spend(2 + operands.size());
  if (2 * nodes_.size() > slots_.size()) rehash(2 * slots_.size());
  auto sum = static_cast<uint64_t>(kind);
  for (const int32_t each : operands) sum = mix(sum, each);
  Node made{.begin = static_cast<uint32_t>(operands_.size()),
            .size = static_cast<uint32_t>(operands.size()),
            .hash = static_cast<uint32_t>(sum),
            .kind = kind};
  const auto is_same = [&](const Node& other) {
    return other.hash == made.hash && other.kind == kind &&
           std::ranges::equal(operands, std::span(operands_).subspan(other.begin, other.size));
  };
  size_t slot = made.hash & (slots_.size() - 1);
  while (slots_[slot] != unknown && !is_same(node(slots_[slot]))) slot = (slot + 1) & (slots_.size() - 1);
  if (slots_[slot] == unknown) {
    if (operands_.size() > max_operands) fail_as_too_complex();
    operands_.insert(operands_.end(), operands.begin(), operands.end());
    describe(made);
    slots_[slot] = add(made);
  }
  node(slots_[slot]).is_pinned |= now_.number == 0;
  return slots_[slot];
}

Expr Grammar::add(const Node& added) {
  work_ += 8;
  if (unused_.empty()) {
    if (nodes_.size() == max_nodes) fail_as_too_complex();
    nodes_.push_back(added);
    return Expr(nodes_.size() - 1);
  }
  const Expr reused = unused_.back();
  unused_.pop_back();
  node(reused) = added;
  return reused;
}

void Grammar::rehash(size_t slots) {
  slots_.assign(slots, unknown);
  for (size_t index = 0; index < nodes_.size(); ++index) {
    if (nodes_[index].size == 0) continue;
    size_t slot = nodes_[index].hash & (slots - 1);
    while (slots_[slot] != unknown) slot = (slot + 1) & (slots - 1);
    slots_[slot] = Expr(index);
  }
}

// Works out a new node's properties from those of its parts.
void Grammar::describe(Node& made) const {
  const std::span<const int32_t> operands = std::span(operands_).subspan(made.begin, made.size);
  const size_t parts = count_parts(made);
  const bool is_choice = made.kind == Kind::choice;
  const bool is_set = is_choice || made.kind == Kind::all_of;
  int64_t distance = is_choice ? INT32_MAX : 0;
  made.shape = parts == 0 ? made.hash : static_cast<uint32_t>(made.kind);
  made.matches_empty = parts > 0 && !is_choice;
  for (size_t index = 0; index < (made.kind == Kind::capture ? 1 : parts); ++index) {
    const Node& each = node(Expr(operands[index]));
    if (made.kind == Kind::all_of && index > 0) {
      made.first &= each.first;
    } else if (is_choice || made.matches_empty) {
      made.first |= each.first;
    }
    made.matches_empty =
        is_choice ? made.matches_empty || each.matches_empty : made.matches_empty && each.matches_empty;
    made.has_dead_ends |= each.has_dead_ends;
    made.has_counts |= each.has_counts;
    made.shape = is_set ? made.shape + each.shape : static_cast<uint32_t>(mix(made.shape, each.shape));
    distance = is_choice ? std::min<int64_t>(distance, each.distance) : distance + each.distance;
  }
  if (made.kind == Kind::all_of) {
    made.has_dead_ends = true;
  } else if (made.kind == Kind::complement) {
    made.first.set();
    made.matches_empty = !made.matches_empty;
    made.has_dead_ends = true;
    distance = made.matches_empty ? 0 : 1;
  } else if (made.kind == Kind::viable) {
    made.has_dead_ends = false;
  } else if (made.kind == Kind::repeat) {
    made.matches_empty = operands[1] == 0;
    made.has_counts |= operands[1] > 0 || operands[2] != unbounded;
    distance *= operands[1];
  } else if (made.kind == Kind::capture) {
    if (made.matches_empty) made.first |= node(Expr(operands[2])).first;
    made.matches_empty = false;
    made.has_counts = false;
  } else if (made.kind == Kind::rule) {
    made.first.set();
    distance = 1;
  }
  made.distance = static_cast<int32_t>(std::min<int64_t>(distance, INT32_MAX));
}

Expr Grammar::bytes(const ByteSet& set) {
  if (set.none()) return Expr::nothing;
  if (const auto found = known_sets_.find(set); found != known_sets_.end()) return found->second;
  const auto shape = static_cast<uint32_t>(mix(0, known_sets_.size()));
  const Expr added = add({.first = set, .shape = shape, .distance = 1, .kind = Kind::bytes, .is_pinned = true});
  return known_sets_[set] = added;
}

Expr Grammar::range(uint8_t first, uint8_t last) {
  return first > last ? Expr::nothing : bytes(~ByteSet() >> (255 - (last - first)) << first);
}

Expr Grammar::one_of(std::string_view letters) {
  ByteSet set;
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
  if (second == Expr::everything && is_complete(first)) return second;
  return make(Kind::pair, {id(first), id(second)});
}

Expr Grammar::sequence(std::initializer_list<Expr> parts) {
  Expr result = Expr::empty;
  for (size_t left = parts.size(); left > 0; --left) result = pair(std::data(parts)[left - 1], result);
  return result;
}

// Flat, sorted and without repeats, which keeps the number of states finite.
std::vector<int32_t> Grammar::flatten(Kind kind, const std::vector<Expr>& parts, Expr neutral) {
  std::vector<int32_t> flat;
  flat.reserve(parts.size());
  for (const Expr each : parts) {
    if (node(each).kind == kind) {
      const auto begin = operands_.begin() + node(each).begin;
      flat.insert(flat.end(), begin, begin + node(each).size);
    } else if (each != neutral) {
      flat.push_back(id(each));
    }
  }
  spend(2 * flat.size());
  sort_uniquely(flat);
  return flat;
}

Expr Grammar::choice(const std::vector<Expr>& options) {
  std::vector<int32_t> flat = flatten(Kind::choice, options, Expr::nothing);
  if (std::ranges::binary_search(flat, id(Expr::everything))) return Expr::everything;
  if (std::ranges::count_if(flat, [&](int32_t each) { return nodes_[each].has_counts; }) > 1) merge_counts(flat);
  if (flat.size() <= 1) return flat.empty() ? Expr::nothing : Expr(flat[0]);
  return make(Kind::choice, flat);
}

// Counter subsumption. An ambiguous repeat such as (\w+\s?){1,500} would otherwise keep an option for every number of
// rounds that the text so far could have been.
void Grammar::merge_counts(std::vector<int32_t>& options) {
  std::ranges::sort(options, {}, [&](int32_t each) { return std::pair(nodes_[each].shape, each); });
  std::vector<int32_t> kept;
  for (const int32_t each : options) {
    Expr option{each};
    const size_t oldest = kept.size() - std::min(kept.size(), merge_window);
    for (size_t at = kept.size(); at-- > oldest;) {
      const Expr other{kept[at]};
      if (node(other).shape != node(option).shape) break;
      const Expr both = covers(other, option, 0) ? other : covers(option, other, 0) ? option : join(other, option, 0);
      if (both == Expr::nothing) continue;
      option = both;
      kept.erase(kept.begin() + static_cast<ptrdiff_t>(at));
    }
    kept.push_back(id(option));
  }
  options = std::move(kept);
  sort_uniquely(options);
}

// Whether `wide` has all texts of `narrow` and differs only in its counts.
bool Grammar::covers(Expr wide, Expr narrow, int depth) {
  spend(1);
  if (wide == narrow) return true;
  const Kind kind = node(wide).kind;
  const size_t size = node(wide).size;
  if (!node(wide).has_counts && !node(narrow).has_counts) return false;
  if (node(wide).shape != node(narrow).shape || kind != node(narrow).kind || size != node(narrow).size) return false;
  if (++depth > deepest_comparison || size > merge_window) return false;
  if (kind == Kind::complement) return covers(part(narrow), part(wide), depth);
  if (kind == Kind::viable) return covers(part(wide), part(narrow), depth);
  if (kind == Kind::pair)
    return covers(part(wide), part(narrow), depth) && covers(part(wide, 1), part(narrow, 1), depth);
  if (kind == Kind::repeat) {
    return operand(wide, 1) <= operand(narrow, 1) && operand(wide, 2) >= operand(narrow, 2) &&
           covers(part(wide), part(narrow), depth);
  }
  for (size_t each = 0; each < size; ++each) {
    bool found = false;
    for (size_t other = 0; other < size && !found; ++other) {
      found = kind == Kind::choice ? covers(part(wide, other), part(narrow, each), depth)
                                   : covers(part(wide, each), part(narrow, other), depth);
    }
    if (!found) return false;
  }
  return true;
}

// The union of two expressions that differ in the counts of one repeat, if those leave no gap. Otherwise nothing.
Expr Grammar::join(Expr a, Expr b, int depth) {
  const Kind kind = node(a).kind;
  if (kind != node(b).kind || ++depth > deepest_comparison) return Expr::nothing;
  if (kind == Kind::pair && part(a) == part(b)) return pair(part(a), join(part(a, 1), part(b, 1), depth));
  if (kind == Kind::pair && part(a, 1) == part(b, 1)) return pair(join(part(a), part(b), depth), part(a, 1));
  if (kind != Kind::repeat || part(a) != part(b)) return Expr::nothing;
  if (operand(a, 1) - 1 > operand(b, 2) || operand(b, 1) - 1 > operand(a, 2)) return Expr::nothing;
  return repeat(part(a), std::min(operand(a, 1), operand(b, 1)), std::max(operand(a, 2), operand(b, 2)));
}

Expr Grammar::repeat(Expr part, int min, int max) {
  if (min > max) return Expr::nothing;
  if (part == Expr::nothing) return min == 0 ? Expr::empty : Expr::nothing;
  if (max == 0 || part == Expr::empty) return Expr::empty;
  return make(Kind::repeat, {id(part), is_complete(part) ? 0 : min, max});
}

Expr Grammar::all_of(const std::vector<Expr>& parts) {
  const std::vector<int32_t> flat = flatten(Kind::all_of, parts, Expr::everything);
  if (flat.size() <= 1) return flat.empty() ? Expr::everything : Expr(flat[0]);
  if (Expr(flat[0]) == Expr::nothing) return Expr::nothing;
  const Expr result = make(Kind::all_of, flat);
  if (node(result).first.any()) return result;
  return is_complete(result) ? Expr::empty : Expr::nothing;
}

Expr Grammar::complement(Expr of) {
  if (of == Expr::nothing) return Expr::everything;
  if (of == Expr::everything) return Expr::nothing;
  return node(of).kind == Kind::complement ? part(of) : make(Kind::complement, {id(of)});
}

Expr Grammar::rule(const std::string& name, std::function<Expr()> define, bool matches_empty) {
  if (const auto found = known_rules_.find(name); found != known_rules_.end()) return found->second;
  const Expr declared = declare(matches_empty, false);
  rules_.back().define = std::move(define);
  return known_rules_[name] = declared;
}

Expr Grammar::declare(bool matches_empty, bool has_dead_ends) {
  if (rules_.size() == max_rules) fail_as_too_complex();
  spend(30);
  rules_.emplace_back();
  const Expr declared = make(Kind::rule, {static_cast<int32_t>(rules_.size()) - 1});
  node(declared).matches_empty = matches_empty;
  node(declared).has_dead_ends = has_dead_ends;
  return declared;
}

void Grammar::define(Expr declared, Expr body) { rules_[operand(declared, 0)].body = body; }

Expr Grammar::capture(Expr part, Expr follow, bool always, Continuation then) {
  if (part == Expr::nothing) return part;
  captures_.push_back({std::move(then), always});
  return make(Kind::capture, {id(part), id(Expr::empty), id(follow), static_cast<int32_t>(captures_.size()) - 1});
}

// Mark and sweep. The roots are the pinned nodes, which include all that rules and continuations have made.
bool Grammar::collect(Expr keep) {
  if (nodes_.size() - unused_.size() < next_collection_ && operands_.size() < max_operands / 2) return false;
  std::vector<bool> marked(nodes_.size());
  std::vector<int32_t> pending{id(keep)};
  for (size_t index = 0; index < nodes_.size(); ++index) {
    if (nodes_[index].is_pinned) pending.push_back(static_cast<int32_t>(index));
  }
  while (!pending.empty()) {
    const int32_t index = pending.back();
    pending.pop_back();
    if (marked[index]) continue;
    marked[index] = true;
    const auto begin = operands_.begin() + nodes_[index].begin;
    pending.insert(pending.end(), begin, begin + static_cast<ptrdiff_t>(count_parts(nodes_[index])));
  }
  drop_tables();
  unused_.clear();
  std::vector<int32_t> kept;
  for (size_t index = nodes_.size(); index-- > 0;) {
    Node& each = nodes_[index];
    if (!marked[index]) {
      each = {};
      unused_.push_back(Expr(index));
    }
    const auto begin = operands_.begin() + std::exchange(each.begin, kept.size());
    kept.insert(kept.end(), begin, begin + each.size);
  }
  operands_ = std::move(kept);
  rehash(slots_.size());
  next_collection_ = nodes_.size() - unused_.size() + nodes_between_collections;
  return true;
}

}  // namespace silt
