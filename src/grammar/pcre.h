// PCRE2, for what the grammar has no tables or no means for: Unicode properties, back references and lookbehinds.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

namespace silt {

class Pcre {
 public:
  // Nothing if the pattern is malformed.
  static std::optional<Pcre> compile(std::string_view pattern);

  // The first match at or after `start`. The text must be UTF-8. Fails if the search backtracks too much.
  std::optional<std::string_view> find(std::string_view subject, size_t start = 0) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace silt
