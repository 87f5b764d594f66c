#include "grammar/collections.h"

#include <memory>

#include "base/error.h"

namespace silt {
namespace {

// Counts that no bound tells apart are one state.
int clipped(int count, const CountRange& range, int at_least) {
  return range.max == Grammar::unbounded ? std::min(count, std::max(range.min, at_least)) : count;
}

class MemberStates : public std::enable_shared_from_this<MemberStates> {
 public:
  MemberStates(Grammar& grammar, MemberList list)
      : grammar_(grammar), list_(std::move(list)), name_(grammar.new_name()) {}

  Expr start() {
    const auto missing = static_cast<int>(std::ranges::count_if(list_.named, &MemberList::Named::is_required));
    if (!can_end(0, missing, std::ssize(list_.named))) return Expr::nothing;
    return state(name_, std::make_shared<Passed>(list_.named.size()), {}, 0);
  }

 private:
  using Passed = std::vector<bool>;  // the named members that can no longer come

  bool can_end(int count, int missing, ptrdiff_t available) const {
    return !list_.count.is_empty() && count + missing <= list_.count.max &&
           (list_.other != Expr::nothing || count + available >= list_.count.min);
  }

  // After `count` members. `name` stands for `before` together with `last`.
  Expr state(const std::string& name, const std::shared_ptr<Passed>& before, std::optional<size_t> last, int count) {
    count = clipped(count, list_.count, 1);
    return grammar_.rule(text("{} {}", name, count), [=, self = shared_from_this()] {
      const auto passed = std::make_shared<Passed>(*before);
      if (last)
        std::fill_n(passed->begin() + (self->list_.is_in_any_order ? *last : 0),
                    self->list_.is_in_any_order ? 1 : *last + 1, true);
      return self->next(name, passed, count);
    });
  }

  Expr next(const std::string& name, const std::shared_ptr<Passed>& passed, int count) {
    const size_t size = list_.named.size();
    const ptrdiff_t available = std::count(passed->begin(), passed->end(), false);
    int missing = 0;
    for (size_t index = 0; index < size; ++index)
      missing += !(*passed)[index] && list_.named[index].is_required ? 1 : 0;
    std::vector<Expr> options;
    for (size_t index = 0; index < size; ++index) {
      if ((*passed)[index]) continue;
      const auto [member, is_required] = list_.named[index];
      const ptrdiff_t left = list_.is_in_any_order ? available - 1 : static_cast<ptrdiff_t>(size - index - 1);
      if (can_end(count + 1, missing - (is_required ? 1 : 0), left)) {
        const std::string then = list_.is_in_any_order ? grammar_.new_name() : name_ + std::to_string(index);
        options.push_back(grammar_.sequence({member, state(then, passed, index, count + 1)}));
      }
      if (is_required && !list_.is_in_any_order) break;
    }
    if (list_.other != Expr::nothing && (list_.is_in_any_order || missing == 0) &&
        can_end(count + 1, missing, available)) {
      options.push_back(grammar_.sequence({list_.other, state(name, passed, {}, count + 1)}));
    }
    return grammar_.choice({grammar_.sequence({count == 0 ? Expr::empty : list_.separator, grammar_.choice(options)}),
                            missing == 0 && count >= list_.count.min ? list_.end : Expr::nothing});
  }

  Grammar& grammar_;
  MemberList list_;
  std::string name_;
};

class ItemStates : public std::enable_shared_from_this<ItemStates> {
 public:
  ItemStates(Grammar& grammar, ItemList list) : grammar_(grammar), list_(std::move(list)), name_(grammar.new_name()) {
    const auto is_barred = [](const ItemList::Place& each) {
      return each.item == Expr::nothing && each.contained == Expr::nothing;
    };
    const auto barred = std::ranges::find_if(list_.places, is_barred);
    if (barred != list_.places.end()) list_.count.narrow({.max = static_cast<int>(barred - list_.places.begin())});
  }

  Expr start() { return !list_.count.is_empty() && can_end(0, 0) ? state(0, 0, Expr::nothing) : Expr::nothing; }

 private:
  int last_place() const { return static_cast<int>(list_.places.size()) - 1; }

  // Whether the number of contained items can still come right.
  bool can_end(int count, int contained) const {
    int64_t most = contained;
    int64_t least = contained;
    for (int index = std::min(count, last_place()); index <= last_place(); ++index) {
      const auto within = [&](int end) {
        return std::clamp(end - std::max(index, count), 0, index == last_place() ? Grammar::unbounded : 1);
      };
      if (list_.places[index].contained != Expr::nothing) most += within(list_.count.max);
      if (list_.places[index].item == Expr::nothing) least += within(list_.count.min);
    }
    return std::max<int64_t>(least, list_.contained_count.min) <= std::min<int64_t>(most, list_.contained_count.max);
  }

  // `seen` are the items so far, if they must differ.
  Expr state(int count, int contained, Expr seen) {
    count = clipped(count, list_.count, std::max(last_place(), 1));
    contained = clipped(contained, list_.contained_count, 0);
    return grammar_.rule(text("{}{} {} {}", name_, count, contained, static_cast<int32_t>(seen)),
                         [=, self = shared_from_this()] { return self->next(count, contained, seen); });
  }

  Expr next(int count, int contained, Expr seen) {
    const ItemList::Place& place = list_.places[std::min(count, last_place())];
    const Expr more = count == list_.count.max
                          ? Expr::nothing
                          : grammar_.choice({item_and_rest(place.item, count + 1, contained, seen),
                                             item_and_rest(place.contained, count + 1, contained + 1, seen)});
    const bool may_end = count >= list_.count.min && contained >= list_.contained_count.min;
    return grammar_.choice({grammar_.sequence({count == 0 ? list_.before_first : list_.separator, more}),
                            may_end ? list_.end : Expr::nothing});
  }

  Expr item_and_rest(Expr item, int count, int contained, Expr seen) {
    if (item == Expr::nothing || !can_end(count, contained)) return Expr::nothing;
    if (!list_.spellings) return grammar_.sequence({item, state(count, contained, seen)});
    const auto rest = [=, self = shared_from_this()](const std::optional<std::string>& written) {
      return self->state(count, contained,
                         written ? self->grammar_.choice({seen, self->list_.spellings(*written)}) : seen);
    };
    return grammar_.capture(grammar_.viable(grammar_.without(item, seen)), grammar_.one_of(", \n]"),
                            list_.has_few_values, rest);
  }

  Grammar& grammar_;
  ItemList list_;
  std::string name_;
};

}  // namespace

Expr all_members(Grammar& grammar, MemberList list) {
  for (const MemberList::Named& named : list.named) {
    if (named.is_required && named.member == Expr::nothing) return Expr::nothing;
  }
  std::erase_if(list.named, [](const MemberList::Named& named) { return named.member == Expr::nothing; });
  return std::make_shared<MemberStates>(grammar, std::move(list))->start();
}

Expr all_items(Grammar& grammar, ItemList list) {
  return std::make_shared<ItemStates>(grammar, std::move(list))->start();
}

}  // namespace silt
