// The grammar of JSON numbers between bounds.
#pragma once

#include "grammar/decimal.h"
#include "grammar/grammar.h"

namespace silt {

struct Bound {
  Decimal value;
  bool is_exclusive = false;
};

struct NumberRange {
  std::optional<Bound> low;
  std::optional<Bound> high;

  void raise_low(const Bound& bound);
  void lower_high(const Bound& bound);
  bool is_empty() const;
  bool is_above(const Decimal& value) const;  // whether the value is too small
  bool is_below(const Decimal& value) const;
};

// At least one of these is set.
struct NumberKinds {
  bool integers;
  bool fractions;
};

// The numbers in the range that are multiples of all steps. Each has few enough digits to come to an end.
Expr number_in(Grammar& grammar, const NumberRange& range, NumberKinds kinds, std::span<const Decimal> steps = {});

// One value, in each way that number_in() may write it.
Expr spelled_number(Grammar& grammar, const Decimal& value);

}  // namespace silt
