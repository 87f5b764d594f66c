#include "grammar/numbers.h"

#include <algorithm>
#include <cmath>

namespace silt {
namespace {

using Scaled = __int128;  // a number times ten to the power of its decimals

constexpr int max_whole_digits = 18;
constexpr double largest = 1e18 - 128;

Scaled power_of_ten(int exponent) { return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1); }

class Digits {
 public:
  Digits(Grammar& grammar, int decimals) : grammar_(grammar), decimals_(decimals) {}

  // The least number that reads as a double of at least `bound`.
  Scaled at_least(double bound) const {
    const auto scale = static_cast<long double>(power_of_ten(decimals_));
    const auto nearest = static_cast<Scaled>(std::round(std::clamp(bound, -1e18, 1e18) * scale));
    return static_cast<double>(static_cast<long double>(nearest) / scale) < bound ? nearest + 1 : nearest;
  }

  // Without a sign.
  Expr between(Scaled low, Scaled high) {
    std::vector<Expr> options;
    for (int count = decimals_ + 1; count <= decimals_ + max_whole_digits; ++count) {
      const Scaled first = std::max(low, count == decimals_ + 1 ? 0 : power_of_ten(count - 1));
      const Scaled last = std::min(high, power_of_ten(count) - 1);
      if (first <= last) options.push_back(digits(first, last, count));
    }
    return grammar_.choice(options);
  }

 private:
  // The last `count` digits, with leading zeros. Zeros at the end of the decimals may be left out.
  Expr digits(Scaled low, Scaled high, int count) {
    if (count == 0) return Expr::empty;
    const Scaled unit = power_of_ten(count - 1);
    const auto begins = [&](Scaled first, Scaled last, Scaled rest_low, Scaled rest_high) {
      if (first > last) return Expr::nothing;
      return grammar_.sequence({grammar_.range('0' + first, '0' + last), digits(rest_low, rest_high, count - 1)});
    };
    const Scaled first = low / unit;
    const Scaled last = high / unit;
    Expr result = Expr::nothing;
    if (first == last || (low % unit == 0 && high % unit == unit - 1)) {
      result = begins(first, last, low % unit, high % unit);
    } else {
      result = grammar_.choice({begins(first, first, low % unit, unit - 1), begins(first + 1, last - 1, 0, unit - 1),
                                begins(last, last, 0, high % unit)});
    }
    if (count == decimals_) result = grammar_.sequence({grammar_.literal("."), result});
    return count <= decimals_ && low == 0 ? grammar_.optional(result) : result;
  }

  Grammar& grammar_;
  int decimals_;
};

}  // namespace

Expr number_between(Grammar& grammar, double low, double high, bool whole) {
  if (!whole && std::isinf(low) && std::isinf(high)) {
    const Expr digit = grammar.range('0', '9');
    const Expr fraction = grammar.sequence({grammar.literal("."), grammar.repeat(digit, 1, max_whole_digits)});
    const Expr exponent =
        grammar.sequence({grammar.one_of("eE"), grammar.optional(grammar.one_of("+-")), grammar.repeat(digit, 1, 2)});
    return grammar.sequence({grammar.optional(grammar.literal("-")), number_between(grammar, 0, largest, true),
                             grammar.optional(fraction), grammar.optional(exponent)});
  }
  Digits digits(grammar, whole ? 0 : 9);
  const Scaled first = digits.at_least(low);
  const Scaled last = -digits.at_least(-high);
  return grammar.choice({digits.between(first, last),
                         grammar.sequence({grammar.literal("-"), digits.between(std::max<Scaled>(-last, 1), -first)})});
}

}  // namespace silt
