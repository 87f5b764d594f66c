// The grammar of an object's members and of an array's items, as lazy automata over what has been written so far.
#pragma once

#include "grammar/schema.h"

namespace silt {

struct MemberList {
  struct Named {
    Expr member;
    bool is_required;
  };

  std::vector<Named> named;      // each comes once at most
  Expr other = Expr::nothing;    // a member with any other key
  bool is_in_any_order = false;  // or else as listed, and the others once all that are required have come
  CountRange count;
  Expr separator;
  Expr end;
};

// The members, and then the end.
Expr all_members(Grammar& grammar, MemberList list);

struct ItemList {
  struct Place {
    Expr item;                       // that does not count as contained
    Expr contained = Expr::nothing;  // and one that does
  };

  std::vector<Place> places;  // the last one stands for all further ones
  CountRange count;
  CountRange contained_count;
  // If the items must differ: every spelling of the value that a text stands for.
  std::function<Expr(const std::string&)> spellings;
  bool has_few_values = false;  // then they are told apart even within a token
  Expr before_first;
  Expr separator;
  Expr end;
};

// The items, and then the end.
Expr all_items(Grammar& grammar, ItemList list);

}  // namespace silt
