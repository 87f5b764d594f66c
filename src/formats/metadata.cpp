#include "formats/metadata.h"

#include <array>

#include "base/error.h"

namespace silt {
namespace {

const Metadata::Entry& find(const Metadata& metadata, std::string_view key) {
  const auto found = metadata.entries.find(key);
  if (found == metadata.entries.end()) fail("{} lacks the setting {}", metadata.source, printable(key));
  return found->second;
}

template <class Kind>
const Kind& get(const Metadata& metadata, std::string_view key) {
  static constexpr std::array<std::string_view, std::variant_size_v<Metadata::Entry>> kinds{
      "a flag", "an integer", "a number", "a string", "a list of integers", "a list of numbers", "a list of strings"};
  const Metadata::Entry& entry = find(metadata, key);
  if (const Kind* value = std::get_if<Kind>(&entry)) return *value;
  fail("{}: the setting {} is {}, but must be {}", metadata.source, printable(key), kinds[entry.index()],
       kinds[Metadata::Entry(Kind{}).index()]);
}

}  // namespace

bool Metadata::flag(std::string_view key) const { return get<bool>(*this, key); }

int64_t Metadata::integer(std::string_view key) const { return get<int64_t>(*this, key); }

double Metadata::number(std::string_view key) const {
  if (const auto* whole = std::get_if<int64_t>(&find(*this, key))) return static_cast<double>(*whole);
  return get<double>(*this, key);
}

const std::string& Metadata::string(std::string_view key) const { return get<std::string>(*this, key); }

std::vector<int64_t> Metadata::integers(std::string_view key) const {
  if (const auto* single = std::get_if<int64_t>(&find(*this, key))) return {*single};
  return get<std::vector<int64_t>>(*this, key);
}

const std::vector<std::string>& Metadata::strings(std::string_view key) const {
  static const std::vector<std::string> none;
  const auto* untyped = std::get_if<std::vector<int64_t>>(&find(*this, key));  // how JSON's [] is held
  return untyped != nullptr && untyped->empty() ? none : get<std::vector<std::string>>(*this, key);
}

}  // namespace silt
