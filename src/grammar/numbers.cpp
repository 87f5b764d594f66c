#include "grammar/numbers.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"

namespace silt {
namespace {

using Scaled = Decimal::Scaled;

constexpr int max_whole_digits = 40;
constexpr int max_decimals = 24;
constexpr int max_step_decimals = 16;  // with these, a multiple's scaled digits fit in 128 bits
constexpr int max_multiple_digits = Decimal::max_scaled_digits - max_step_decimals;

// Texts are compared digit by digit. The results say nothing about a text's form, so they are intersected with one.
class NumberTexts {
 public:
  explicit NumberTexts(Grammar& grammar)
      : grammar_(grammar),
        digit_(grammar.range('0', '9')),
        dot_(grammar.literal(".")),
        minus_(grammar.literal("-")),
        exponent_(grammar.one_of("eE")),
        zeros_(grammar.repeat(grammar.literal("0"), 0, Grammar::unbounded)) {}

  Expr plain_form(NumberKinds kinds) {
    const Expr whole = grammar_.choice(
        {grammar_.literal("0"), grammar_.sequence({grammar_.range('1', '9'), digits(0, max_whole_digits - 1)})});
    if (!kinds.fractions) {
      return grammar_.choice(
          {whole, grammar_.sequence({minus_, grammar_.range('1', '9'), digits(0, max_whole_digits - 1)})});
    }
    const Expr fraction = grammar_.sequence({dot_, digits(1, max_decimals)});
    const Expr end =
        kinds.integers ? grammar_.optional(fraction) : grammar_.without(fraction, grammar_.sequence({dot_, zeros_}));
    return grammar_.sequence({grammar_.optional(minus_), whole, end});
  }

  // One digit before the point, and an exponent that a double has room for.
  Expr scientific_form() {
    const Expr exponent = grammar_.choice({digits(1, 2), grammar_.sequence({grammar_.range('1', '2'), digits(2, 2)}),
                                           grammar_.sequence({grammar_.literal("30"), grammar_.range('0', '7')})});
    return grammar_.sequence({grammar_.optional(minus_), grammar_.range('1', '9'),
                              grammar_.optional(grammar_.sequence({dot_, digits(1, max_decimals)})), exponent_,
                              grammar_.optional(grammar_.one_of("+-")), exponent});
  }

  Expr within(const NumberRange& range, Expr form, bool scientific) {
    std::vector<Expr> parts{form};
    if (range.low) parts.push_back(grammar_.complement(below(range.low->value, range.low->is_exclusive, scientific)));
    if (range.high) parts.push_back(below(range.high->value, !range.high->is_exclusive, scientific));
    return grammar_.all_of(parts);
  }

  Expr equal(const Decimal& value) {
    const Expr sign = value.is_zero() ? grammar_.optional(minus_) : value.negative ? minus_ : Expr::empty;
    if (value.is_zero()) return grammar_.sequence({sign, magnitude_equal(value)});
    const Expr scientific =
        grammar_.sequence({magnitude_equal(mantissa(value)), exponent_, exponent_equal(value.point - 1)});
    return grammar_.sequence({sign, grammar_.choice({magnitude_equal(value), scientific})});
  }

 private:
  static Decimal mantissa(const Decimal& value) { return {false, value.digits, 1}; }

  Expr digits(int min, int max) { return grammar_.repeat(digit_, min, max); }
  Expr any_fraction() { return grammar_.optional(grammar_.sequence({dot_, digits(0, Grammar::unbounded)})); }

  Expr below(const Decimal& bound, bool or_equal, bool scientific) {
    const auto magnitude = [&](bool with_bound) {
      return scientific ? scientific_below(bound, with_bound) : magnitude_below(bound, with_bound);
    };
    const Expr negative = bound > Decimal() ? Expr::everything : grammar_.complement(magnitude(!or_equal));
    return grammar_.choice(
        {grammar_.sequence({minus_, negative}), bound.negative ? Expr::nothing : magnitude(or_equal)});
  }

  Expr magnitude_equal(const Decimal& value) {
    const Expr fraction = grammar_.sequence({dot_, grammar_.literal(value.fraction_part()), zeros_});
    return grammar_.sequence(
        {grammar_.literal(value.whole_part()), value.decimals() == 0 ? grammar_.optional(fraction) : fraction});
  }

  Expr magnitude_below(const Decimal& bound, bool or_equal) {
    // The bound's digit and then `equal`, or a smaller digit and then `smaller`.
    const auto compare = [&](char digit, Expr equal, Expr smaller) {
      return grammar_.choice({grammar_.sequence({grammar_.range(digit, digit), equal}),
                              grammar_.sequence({grammar_.range('0', digit - 1), smaller})});
    };
    const std::string fraction = bound.fraction_part().substr(0, max_decimals + 1);
    const std::string whole = bound.whole_part();
    Expr rest = or_equal || bound.decimals() > max_decimals ? zeros_ : Expr::nothing;
    for (size_t at = fraction.size(); at-- > 0;) {
      rest = grammar_.optional(compare(fraction[at], rest, digits(0, Grammar::unbounded)));
    }
    if (rest != Expr::nothing) rest = grammar_.optional(grammar_.sequence({dot_, rest}));
    const int size = static_cast<int>(whole.size());
    for (int at = size - 1; at >= 0; --at) {
      rest = compare(whole[at], rest, grammar_.sequence({digits(size - at - 1, size - at - 1), any_fraction()}));
    }
    return grammar_.choice({rest, grammar_.sequence({digits(1, size - 1), any_fraction()})});
  }

  Expr exponent_equal(int exponent) {
    const Expr sign = exponent < 0 ? minus_ : grammar_.optional(grammar_.one_of(exponent == 0 ? "+-" : "+"));
    return grammar_.sequence({sign, zeros_, grammar_.literal(std::to_string(std::abs(exponent)))});
  }

  Expr exponent_below(int exponent) {
    const Expr magnitude =
        grammar_.sequence({zeros_, magnitude_below(Decimal::parse(std::to_string(exponent)), exponent <= 0)});
    if (exponent <= 0) return grammar_.sequence({minus_, grammar_.complement(magnitude)});
    return grammar_.choice({grammar_.sequence({minus_, Expr::everything}),
                            grammar_.sequence({grammar_.optional(grammar_.literal("+")), magnitude})});
  }

  Expr scientific_below(const Decimal& bound, bool or_equal) {
    if (bound.is_zero()) return Expr::nothing;
    return grammar_.choice(
        {grammar_.sequence({digit_, any_fraction(), exponent_, exponent_below(bound.point - 1)}),
         grammar_.sequence({magnitude_below(mantissa(bound), or_equal), exponent_, exponent_equal(bound.point - 1)})});
  }

  Grammar& grammar_;
  Expr digit_;
  Expr dot_;
  Expr minus_;
  Expr exponent_;
  Expr zeros_;
};

// The unsigned multiples of a step, as a lazy automaton. Arithmetic says whether a beginning can still become one.
class Multiples : public std::enable_shared_from_this<Multiples> {
 public:
  // All numbers are scaled by `one`. The bounds belong to the range.
  Multiples(Grammar& grammar, Scaled one, Scaled step, Scaled low, Scaled high, bool has_fractions)
      : grammar_(grammar),
        name_(grammar.new_name()),
        one_(one),
        step_(step),
        low_(low),
        high_(high),
        has_fractions_(has_fractions) {}

  Expr start() { return whole_digit(0, 0); }

 private:
  bool has_multiple(Scaled first, Scaled count) const {
    const Scaled last = std::min(first + count - 1, high_);
    return last >= 0 && last - last % step_ >= std::max(first, low_);
  }

  // Two beginnings of one length go on alike if they have the same remainder and relation to the bounds' beginnings.
  Expr state(std::string_view place, Scaled value, Scaled low, Scaled high, std::function<Expr()> next) {
    const auto relation = [&](Scaled bound) { return value < bound ? '<' : value > bound ? '>' : '='; };
    const Scaled remainder = value % step_;
    const std::string name = text("{}{}{}{}{} {}", name_, place, relation(low), relation(high),
                                  static_cast<uint64_t>(remainder >> 64), static_cast<uint64_t>(remainder));
    const bool is_multiple = has_multiple(value, 1);
    const auto define = [self = shared_from_this(), next = std::move(next), is_multiple] {
      return is_multiple ? self->grammar_.optional(next()) : next();
    };
    return grammar_.rule(name, define, is_multiple);
  }

  // A further digit after `count` of them.
  Expr whole_digit(Scaled value, int count) {
    std::vector<Expr> options;
    for (int digit = 0; digit <= 9 && count < max_multiple_digits && (count == 0 || value > 0); ++digit) {
      const Scaled next = 10 * value + digit * one_;
      bool is_possible = has_multiple(next, one_);
      for (int more = 1; next > 0 && count + more < max_multiple_digits && !is_possible; ++more) {
        is_possible = has_multiple(next * Decimal::power_of_ten(more), one_ * Decimal::power_of_ten(more));
      }
      if (!is_possible) continue;
      const auto beginning = [&](Scaled bound) {
        for (bound /= one_; bound >= Decimal::power_of_ten(count + 1);) bound /= 10;
        return bound * one_;
      };
      const auto rest = [=, this] {
        const Expr fraction = has_fractions_ ? fraction_digit(next, one_) : Expr::nothing;
        return grammar_.choice({whole_digit(next, count + 1), grammar_.sequence({grammar_.literal("."), fraction})});
      };
      const Expr after =
          state(text("{}{}", next == 0 ? "zero" : "whole", count), next, beginning(low_), beginning(high_), rest);
      options.push_back(grammar_.sequence({grammar_.range('0' + digit, '0' + digit), after}));
    }
    return grammar_.choice(options);
  }

  // A further digit, after one that counts `unit`.
  Expr fraction_digit(Scaled value, Scaled unit) {
    if (unit == 1) return has_multiple(value, 1) ? grammar_.repeat(grammar_.literal("0"), 1, 8) : Expr::nothing;
    unit /= 10;
    std::vector<Expr> options;
    for (int digit = 0; digit <= 9; ++digit) {
      const Scaled next = value + digit * unit;
      if (!has_multiple(next, unit)) continue;
      const Expr after = state(text("fraction{}", static_cast<uint64_t>(unit)), next, low_ - low_ % unit,
                               high_ - high_ % unit, [=, this] { return fraction_digit(next, unit); });
      options.push_back(grammar_.sequence({grammar_.range('0' + digit, '0' + digit), after}));
    }
    return grammar_.choice(options);
  }

  Grammar& grammar_;
  std::string name_;
  Scaled one_;
  Scaled step_;
  Scaled low_;
  Scaled high_;
  bool has_fractions_;
};

// Nothing is returned if their least common multiple has too many digits.
std::optional<Expr> multiples_in(Grammar& grammar, const NumberRange& range, NumberKinds kinds,
                                 std::span<const Decimal> steps) {
  const int decimals = std::ranges::max(steps, {}, &Decimal::decimals).decimals();
  if (decimals > max_step_decimals) return {};
  const Scaled one = Decimal::power_of_ten(decimals);
  const Scaled largest = Decimal::power_of_ten(max_multiple_digits) * one - 1;
  Scaled common = kinds.fractions ? 1 : one;
  for (const Decimal& each : steps) {
    const Scaled step = each.scaled(decimals);
    Scaled divisor = common;
    for (Scaled rest = step; rest != 0;) divisor = std::exchange(rest, divisor % rest);
    if (common / divisor > largest / step) return {};
    common = common / divisor * step;
  }
  const auto highest = [&](const Decimal& bound, bool is_exclusive) {
    return std::min(largest, bound.scaled(decimals) - (is_exclusive && bound.decimals() <= decimals ? 1 : 0));
  };
  const Scaled high = range.high ? highest(range.high->value, range.high->is_exclusive) : largest;
  const Scaled low = range.low ? -highest(range.low->value.negated(), range.low->is_exclusive) : -largest;
  const auto between = [&](Scaled first, Scaled last) {
    return first > last ? Expr::nothing
                        : std::make_shared<Multiples>(grammar, one, common, first, last, kinds.fractions)->start();
  };
  return grammar.choice({between(std::max<Scaled>(low, 0), high),
                         grammar.sequence({grammar.literal("-"), between(std::max<Scaled>(-high, 1), -low)})});
}

// A client reads a fraction as a double, which may round onto an exclusive bound.
NumberRange closed_in_doubles(NumberRange range) {
  if (range.low && range.low->is_exclusive) range.raise_low({range.low->value.next_double()});
  if (range.high && range.high->is_exclusive) range.lower_high({range.high->value.negated().next_double().negated()});
  return range;
}

}  // namespace

void NumberRange::raise_low(const Bound& bound) {
  if (!is_above(bound.value)) low = bound;
}

void NumberRange::lower_high(const Bound& bound) {
  if (!is_below(bound.value)) high = bound;
}

bool NumberRange::is_empty() const { return low && high && (is_above(high->value) || is_below(low->value)); }

bool NumberRange::is_above(const Decimal& value) const {
  return low && (low->is_exclusive ? value <= low->value : value < low->value);
}

bool NumberRange::is_below(const Decimal& value) const {
  return high && (high->is_exclusive ? value >= high->value : value > high->value);
}

Expr number_in(Grammar& grammar, const NumberRange& range, NumberKinds kinds, std::span<const Decimal> steps) {
  NumberTexts texts(grammar);
  const Expr form = texts.plain_form(kinds);
  if (const auto multiples = steps.empty() ? std::nullopt : multiples_in(grammar, range, kinds, steps)) {
    return kinds.integers ? *multiples : grammar.viable(grammar.all_of({*multiples, form}));
  }
  const NumberRange closed = kinds.fractions ? closed_in_doubles(range) : range;
  const Expr plain = grammar.viable(texts.within(closed, form, false));
  if (!kinds.integers || !kinds.fractions) return plain;
  return grammar.choice({plain, grammar.viable(texts.within(closed, texts.scientific_form(), true))});
}

Expr spelled_number(Grammar& grammar, const Decimal& value) { return NumberTexts(grammar).equal(value); }

}  // namespace silt
