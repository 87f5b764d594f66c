// The parts of system.h that are the same everywhere.
#include "base/system.h"

#include <cstdlib>

#include "base/error.h"

namespace silt {
namespace {

Path own_folder(const char* xdg_variable, const char* under_home) {
  if (const auto folder = environment(xdg_variable)) return Path(*folder) / "silt";
  if (const auto home = environment("HOME")) return Path(*home) / under_home / "silt";
  fail("there is no folder for silt's files: set SILT_HOME or HOME");
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

Path data_folder() {
  if (const auto home = environment("SILT_HOME")) return *home;
  return own_folder("XDG_DATA_HOME", ".local/share");
}

Path cache_folder() {
  if (const auto home = environment("SILT_HOME")) return Path(*home) / "cache";
  return own_folder("XDG_CACHE_HOME", ".cache");
}

}  // namespace silt
