#include <cmath>
#include <limits>

#include "base/error.h"
#include "jinja/value.h"

namespace silt::jinja {
namespace {

int64_t calculate_integers(Operator operation, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflow = false;
  if (operation == Operator::add) {
    overflow = __builtin_add_overflow(left, right, &result);
  } else if (operation == Operator::subtract) {
    overflow = __builtin_sub_overflow(left, right, &result);
  } else if (operation == Operator::multiply) {
    overflow = __builtin_mul_overflow(left, right, &result);
  } else if (left == std::numeric_limits<int64_t>::min() && right == -1) {
    overflow = true;
  } else {
    const int64_t borrow = left % right != 0 && (left < 0) != (right < 0) ? 1 : 0;  // Python rounds down
    result = operation == Operator::modulo ? left % right + borrow * right : left / right - borrow;
  }
  if (overflow) fail("integers beyond 64 bits are not supported");
  return result;
}

double calculate_reals(Operator operation, double left, double right) {
  if (operation == Operator::add) return left + right;
  if (operation == Operator::subtract) return left - right;
  if (operation == Operator::multiply) return left * right;
  if (operation == Operator::divide) return left / right;
  fail("// and % of floats are not supported");
}

Replacement escape_html(char32_t code) {
  if (code == '&') return "&amp;";
  if (code == '<') return "&lt;";
  if (code == '>') return "&gt;";
  if (code == '\'') return "&#39;";
  if (code == '"') return "&#34;";
  return {};
}

bool is_joinable(const Value& value) { return value.is_string() || value.is(Kind::list) || value.is(Kind::tuple); }

Value add_strings(const Value& left, const Value& right) {
  const bool safe = left.is(Kind::markup) || right.is(Kind::markup);
  Text sum;
  for (const Value* side : {&left, &right}) {
    if (safe && side->is(Kind::string)) {
      sum.append(translate(side->as<Text>(), escape_html));
    } else {
      sum.append(side->as<Text>());
    }
  }
  return Value(std::move(sum), safe ? Kind::markup : Kind::string);
}

void extend(Values& values, const Value& more) {
  values.insert(values.end(), more.items().values.begin(), more.items().values.end());
}

Value repeat(const Value& part, int64_t count) {
  Text letters;
  Values values;
  for (; count > 0; --count) {
    Budget::spend(1);
    if (part.is_string()) {
      print(letters, part);
    } else {
      extend(values, part);
    }
  }
  return part.is_string() ? Value(std::move(letters), part.kind()) : Value(std::move(values), part.kind());
}

}  // namespace

Value calculate(Operator operation, const Value& left, const Value& right) {
  if (operation == Operator::add && left.is_string() && right.is_string()) return add_strings(left, right);
  if (operation == Operator::add && is_joinable(left) && left.kind() == right.kind()) {
    Values sum = left.items().values;
    extend(sum, right);
    return Value(std::move(sum), left.kind());
  }
  if (operation == Operator::multiply && is_joinable(left)) return repeat(left, right.integer());
  if (operation == Operator::multiply && is_joinable(right)) return repeat(right, left.integer());
  if (!left.is_number() || !right.is_number())
    fail("cannot calculate with {} and {}", left.describe(), right.describe());
  if (operation >= Operator::divide && right.real() == 0) fail("division by zero");
  if (operation != Operator::divide && left.is_integer() && right.is_integer()) {
    return Value::of_integer(calculate_integers(operation, left.integer(), right.integer()));
  }
  const double result = calculate_reals(operation, left.real(), right.real());
  if (!std::isfinite(result)) fail("infinite numbers are not supported");
  return Value::of_real(result);
}

}  // namespace silt::jinja
