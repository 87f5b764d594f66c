// A JSON number as the exact decimal that was written. In doubles, 0.07 is no multiple of 0.01.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

namespace silt {

struct Decimal {
  using Scaled = __int128;
  static constexpr int max_scaled_digits = 36;

  bool negative = false;  // never for zero
  std::string digits;     // without zeros at either end
  int point = 0;          // the value is 0.digits times ten to this power

  static Decimal parse(std::string_view json_number);
  static Scaled power_of_ten(int exponent) { return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1); }

  bool is_zero() const { return digits.empty(); }
  int decimals() const;  // digits after the point
  Decimal negated() const { return {!negative && !is_zero(), digits, point}; }
  std::string whole_part() const;  // "0" if it has none
  std::string fraction_part() const;
  std::string scientific() const;

  // The nearest double above, in its shortest digits.
  Decimal next_double() const;

  // Times 10^`exponent` and rounded down, within 10^max_scaled_digits.
  Scaled scaled(int exponent) const;

  // `step` is positive, and has at most max_scaled_digits digits.
  bool is_multiple_of(const Decimal& step) const;

  bool operator==(const Decimal&) const = default;
  std::strong_ordering operator<=>(const Decimal& other) const;
};

}  // namespace silt
