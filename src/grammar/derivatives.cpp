// The half of Grammar that walks expressions.
#include <algorithm>
#include <queue>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "grammar/grammar.h"

namespace silt {
namespace {

constexpr size_t max_tables = 8192;
constexpr size_t max_transition_work = 3'000'000;
constexpr size_t max_search_work = 1'000'000;
constexpr int max_search_halvings = 5;
constexpr int deepest_derivative = 1500;

uint8_t lowest_of(const ByteSet& set) {
  int byte = 0;
  while (!set[byte]) ++byte;
  return byte;
}

}  // namespace

// Sets the current derivation aside, for building expressions or for other derivations. It may limit their work.
class Grammar::Scope {
 public:
  explicit Scope(Grammar& grammar) : grammar_(grammar), outer_(grammar.now_) { grammar.now_.number = 0; }
  Scope(Grammar& grammar, size_t max_work) : Scope(grammar) {
    work_left_ = grammar.work_limit_ - std::min(grammar.work_, grammar.work_limit_);
    grammar.work_limit_ = grammar.work_ + max_work;
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    grammar_.now_ = outer_;
    if (work_left_) grammar_.work_limit_ = grammar_.work_ + *work_left_;
  }

 private:
  Grammar& grammar_;
  Derivation outer_;
  std::optional<size_t> work_left_;
};

void Grammar::drop_tables() {
  for (const Expr state : with_tables_) node(state).table = -1;
  with_tables_.clear();
  tables_.clear();
}

Expr Grammar::find_transition(Expr state, uint8_t byte) {
  const Scope scope(*this, max_transition_work);
  const Expr next = derive_anew(state, byte, false, 0);
  if (node(state).table < 0) {
    if (tables_.size() == max_tables) drop_tables();
    node(state).table = static_cast<int32_t>(tables_.size());
    with_tables_.push_back(state);
    tables_.emplace_back().fill(unknown);
  }
  work_ += 16;
  std::array<Expr, 256>& table = tables_[node(state).table];
  for (size_t each = 0; each < table.size(); ++each) {
    if (now_.alike[each]) table[each] = next;
  }
  return next;
}

Expr Grammar::advance(Expr state, std::string_view written) {
  for (const uint8_t byte : written) {
    if (captures_.empty() && rules_.empty()) {
      state = after(state, byte);
    } else {
      const Scope scope(*this, max_transition_work);
      state = derive_anew(state, byte, true, 0);
    }
  }
  return state;
}

bool Grammar::matches(Expr start, std::string_view whole) {
  const size_t limit = work_ + 30 * max_transition_work;
  for (size_t at = 0; at < whole.size() && start != Expr::nothing; ++at) {
    start = advance(start, whole.substr(at, 1));
    collect(start);
    if (work_ > limit) fail("the schema is too complex to follow; simplify it");
  }
  return is_complete(start);
}

Expr Grammar::derive_anew(Expr expr, uint8_t byte, bool records, int depth) {
  if (derivations_ > INT32_MAX) fail("the schema is too complex to follow; simplify it");
  ++derivations_;
  now_ = {derivations_, derivations_, byte, records, ~ByteSet()};
  return derive(expr, depth);
}

Expr Grammar::derive(Expr expr, int depth) {
  spend(1);
  const Node& known = node(expr);
  if (!known.first[now_.byte]) {
    now_.alike &= ~known.first;
    return Expr::nothing;
  }
  if (known.kind == Kind::constant) return expr;
  if (known.kind == Kind::bytes) {
    now_.alike &= known.first;
    return Expr::empty;
  }
  if (known.derived_in == now_.memo) return known.derived;
  if (depth > deepest_derivative) fail("the reply nests too deeply for its schema to be followed");
  const Expr derived = derive_compound(expr, depth + 1);
  node(expr).derived_in = now_.memo;
  return node(expr).derived = derived;
}

Expr Grammar::derive_compound(Expr expr, int depth) {
  const Kind kind = node(expr).kind;
  if (kind == Kind::rule) return derive_rule(operand(expr, 0), depth);
  if (kind == Kind::capture) return derive_capture(expr, depth);
  const Expr first = derive(part(expr), depth);
  if (kind == Kind::complement) return complement(first);
  if (kind == Kind::viable) return viable(first, depth);
  if (kind == Kind::pair) {
    const Expr within = prepend(first, part(expr, 1));
    return is_complete(part(expr)) ? choice({within, derive(part(expr, 1), depth)}) : within;
  }
  if (kind != Kind::choice && first == Expr::nothing) return first;
  if (kind == Kind::repeat) {
    const int max = operand(expr, 2);
    return prepend(first, repeat(part(expr), std::max(operand(expr, 1) - 1, 0), max == unbounded ? max : max - 1));
  }
  std::vector<Expr> parts{first};
  for (size_t index = 1; index < node(expr).size; ++index) parts.push_back(derive(part(expr, index), depth));
  return kind == Kind::choice ? choice(parts) : all_of(parts);
}

// Before a repeat, a choice is multiplied out, as in Antimirov's partial derivatives, so that counts can be merged.
Expr Grammar::prepend(Expr first, Expr rest) {
  if (node(first).kind != Kind::choice || node(rest).kind != Kind::repeat) return pair(first, rest);
  std::vector<Expr> options(node(first).size);
  for (size_t index = 0; index < options.size(); ++index) options[index] = pair(part(first, index), rest);
  return choice(options);
}

// Left recursion, as in ($|a)*, is a round that takes no text and adds nothing to the rule. It does add to the parts
// on the way, whose results are therefore forgotten.
Expr Grammar::derive_rule(int32_t index, int depth) {
  if (rules_[index].body == unknown) {
    const Scope scope(*this);
    const std::function<Expr()> make_body = rules_[index].define;  // a copy, since it adds rules
    const Expr body = make_body();
    rules_[index] = {{}, body};
  }
  if (std::exchange(rules_[index].entered_in, now_.number) == now_.number) {
    rules_[index].was_reentered = true;
    return Expr::nothing;
  }
  const Expr derived = derive(rules_[index].body, depth);
  rules_[index].entered_in = 0;
  if (std::exchange(rules_[index].was_reentered, false)) now_.memo = ++derivations_;
  return derived;
}

Expr Grammar::derive_capture(Expr expr, int depth) {
  const int32_t index = operand(expr, 3);
  const bool records = now_.records || captures_[index].always;
  const Expr rest = derive(part(expr), depth);
  Expr within = Expr::nothing;
  if (rest != Expr::nothing) {
    const Expr recorded = records ? pair(part(expr, 1), range(now_.byte, now_.byte)) : Expr::nothing;
    if (records) now_.alike.reset().set(now_.byte);
    within = make(Kind::capture, {static_cast<int32_t>(rest), static_cast<int32_t>(recorded), operand(expr, 2), index});
  }
  if (!is_complete(part(expr)) || derive(part(expr, 2), depth) == Expr::nothing) return within;

  std::optional<std::string> written;
  if (Expr chain = part(expr, 1); chain != Expr::nothing) {
    written.emplace();
    for (; node(chain).kind == Kind::pair; chain = part(chain))
      written->push_back(lowest_of(node(part(chain, 1)).first));
    if (chain != Expr::empty) written->push_back(lowest_of(node(chain).first));
    std::ranges::reverse(*written);
    spend(written->size());
  }
  if (!captures_[index].known.contains(written)) {
    const Scope scope(*this);
    const Continuation then = captures_[index].then;  // a copy, since it may add captures
    const Expr made = then(written);
    captures_[index].known[written] = made;
  }
  return choice({within, derive(captures_[index].known[written], depth)});
}

Expr Grammar::viable(Expr part) { return viable(part, 0); }

Expr Grammar::viable(Expr part, int depth) {
  if (!node(part).has_dead_ends) return part;
  return is_live(part, depth) ? make(Kind::viable, {static_cast<int32_t>(part)}) : Expr::nothing;
}

Grammar::Life Grammar::known_life(Expr expr) const {
  if (expr == Expr::nothing) return Life::dead;
  return node(expr).matches_empty || !node(expr).has_dead_ends ? Life::live : node(expr).life;
}

// Best-first search for a text that completes the expression. One that takes too long counts as a success, and
// halves the time of later ones, which are likely to be as hard.
bool Grammar::is_live(Expr start, int depth) {
  if (known_life(start) != Life::unknown) return known_life(start) == Life::live;
  const Scope scope(*this);
  const size_t limit = work_ + (max_search_work >> search_halvings_);
  struct Visit {
    Expr state;
    int parent;
  };
  std::vector<Visit> visits{{start, -1}};
  std::unordered_set<Expr> seen{start};
  std::priority_queue<std::pair<int32_t, int>> nearest;  // minus the distance, and the visit
  nearest.emplace(0, 0);
  while (!nearest.empty()) {
    const int visit = nearest.top().second;
    const Expr state = visits[visit].state;
    nearest.pop();
    bool found = work_ > limit;
    if (found) search_halvings_ = std::min(search_halvings_ + 1, max_search_halvings);
    for (ByteSet left = node(state).first; left.any() && !found; left &= ~now_.alike) {
      spend(8);
      const Expr next = derive_anew(state, lowest_of(left), false, depth);
      found = known_life(next) == Life::live;
      if (known_life(next) != Life::unknown || !seen.insert(next).second) continue;
      nearest.emplace(-node(next).distance, static_cast<int>(visits.size()));
      visits.push_back({next, visit});
    }
    if (!found) continue;
    for (int on_path = visit; on_path >= 0; on_path = visits[on_path].parent) {
      node(visits[on_path].state).life = Life::live;
    }
    return true;
  }
  for (const Visit& visit : visits) node(visit.state).life = Life::dead;
  return false;
}

}  // namespace silt
