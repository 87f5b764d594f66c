// A model's metadata under dotted keys: a GGUF's key-value pairs, or a JSON file with nested objects flattened.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace silt {

// A getter fails, naming `source` and the key, if the key is missing or holds another kind of value.
struct Metadata {
  // A list of flags is held as integers. JSON's nulls and its lists of objects are left out.
  using Entry = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                             std::vector<std::string>>;

  std::string source;  // the file, for messages
  std::map<std::string, Entry, std::less<>> entries;

  bool has(std::string_view key) const { return entries.contains(key); }

  bool flag(std::string_view key) const;
  int64_t integer(std::string_view key) const;
  double number(std::string_view key) const;  // an integer will do
  const std::string& string(std::string_view key) const;
  std::vector<int64_t> integers(std::string_view key) const;  // one integer is a list of one
  const std::vector<std::string>& strings(std::string_view key) const;
};

}  // namespace silt
