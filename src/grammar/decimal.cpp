#include "grammar/decimal.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "base/error.h"

namespace silt {

Decimal Decimal::parse(std::string_view json_number) {
  constexpr long farthest_point = 400;  // past the range of doubles
  const size_t mark = std::min(json_number.find_first_of("eE"), json_number.size());
  const bool negative = json_number.starts_with('-');
  std::string digits(json_number.substr(0, mark).substr(negative ? 1 : 0));
  const size_t whole = std::min(digits.find('.'), digits.size());
  digits.erase(whole, 1);
  const size_t zeros = digits.find_first_not_of('0');
  if (zeros == std::string::npos) return {};
  const double exponent =
      mark == json_number.size() ? 0 : std::strtod(std::string(json_number.substr(mark + 1)).c_str(), nullptr);
  const double point = exponent + static_cast<double>(whole) - static_cast<double>(zeros);
  return {negative, digits.substr(zeros, digits.find_last_not_of('0') + 1 - zeros),
          static_cast<int>(std::clamp<double>(point, -farthest_point, farthest_point))};
}

int Decimal::decimals() const { return std::max(static_cast<int>(digits.size()) - point, 0); }

std::string Decimal::whole_part() const {
  if (point <= 0) return "0";
  std::string whole = digits;
  whole.resize(point, '0');
  return whole;
}

std::string Decimal::fraction_part() const {
  return point <= 0 ? std::string(-point, '0') + digits : digits.substr(digits.size() - decimals());
}

std::string Decimal::scientific() const { return text("{}0.{}0e{}", negative ? "-" : "", digits, point); }

Decimal Decimal::next_double() const {
  constexpr double largest = std::numeric_limits<double>::max();
  return parse(text("{}", std::nextafter(std::strtod(scientific().c_str(), nullptr), largest)));
}

Decimal::Scaled Decimal::scaled(int exponent) const {
  if (is_zero()) return 0;
  const int size = point + exponent;
  Scaled magnitude = size > max_scaled_digits ? power_of_ten(max_scaled_digits) : 0;
  for (int at = 0; at < size && size <= max_scaled_digits; ++at) {
    magnitude = 10 * magnitude + (at < std::ssize(digits) ? digits[at] - '0' : 0);
  }
  return negative ? -magnitude - (std::ssize(digits) > size ? 1 : 0) : magnitude;
}

bool Decimal::is_multiple_of(const Decimal& step) const {
  if (is_zero()) return true;
  const int step_digits = static_cast<int>(step.digits.size());
  const int zeros = point - static_cast<int>(digits.size()) - (step.point - step_digits);
  if (zeros < 0) return false;
  const Scaled divisor = step.scaled(step_digits - step.point);
  Scaled remainder = 0;
  for (const char digit : digits + std::string(zeros, '0')) remainder = (10 * remainder + (digit - '0')) % divisor;
  return remainder == 0;
}

std::strong_ordering Decimal::operator<=>(const Decimal& other) const {
  const auto sign = [](const Decimal& of) { return of.negative ? -1 : of.is_zero() ? 0 : 1; };
  if (sign(*this) != sign(other)) return sign(*this) <=> sign(other);
  const std::strong_ordering size = point != other.point ? point <=> other.point : digits <=> other.digits;
  return negative ? 0 <=> size : size;
}

}  // namespace silt
