#include "server/models/settings.h"

#include <cstdlib>
#include <map>

namespace silt {

std::optional<KeepAlive> parse_keep_alive(std::string_view given) {
  static const std::map<std::string_view, double> units{{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3},
                                                        {"s", 1},     {"m", 60},    {"h", 3600}};
  constexpr std::string_view digits = "0123456789.";
  const bool is_negative = given.starts_with('-');
  if (is_negative || given.starts_with('+')) given.remove_prefix(1);
  const bool has_units = given.find_first_not_of(digits) != std::string_view::npos;
  double seconds = 0;
  do {
    const std::string number(given.substr(0, given.find_first_not_of(digits)));
    given.remove_prefix(number.size());
    const std::string_view unit = has_units ? given.substr(0, given.find_first_of(digits)) : "s";
    if (has_units) given.remove_prefix(unit.size());
    char* end = nullptr;
    const double count = std::strtod(number.c_str(), &end);
    if (number.empty() || *end != '\0' || !units.contains(unit)) return std::nullopt;
    seconds += count * units.at(unit);
  } while (!given.empty());
  return KeepAlive(is_negative ? -seconds : seconds);
}

}  // namespace silt
