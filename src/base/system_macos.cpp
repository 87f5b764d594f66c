// system.h on a Mac with Apple silicon.
#ifdef __APPLE__
#include <mach-o/dyld.h>
#include <sys/resource.h>
#include <sys/sysctl.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>

#include "base/system.h"

namespace silt {
namespace {

// Zeros if the kernel does not know the name.
template <class Kind>
Kind kernel_value(const char* name) {
  Kind value{};
  size_t size = sizeof value;
  sysctlbyname(name, &value, &size, nullptr, 0);
  return value;
}

}  // namespace

// The performance cores: the others would hold up every op.
int usable_cores() { return std::max(1, kernel_value<int>("hw.perflevel0.physicalcpu")); }

// The level is the percentage that is free or can be freed.
size_t available_memory() {
  const auto level = kernel_value<uint32_t>("kern.memorystatus_level");
  return kernel_value<uint64_t>("hw.memsize") / 100 * (level > 0 ? level : 100);
}

size_t peak_resident_memory() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<size_t>(usage.ru_maxrss);  // in bytes here
}

std::string processor_name() { return kernel_value<std::array<char, 128>>("machdep.cpu.brand_string").data(); }

bool enable_amx() { return false; }

std::optional<std::string_view> gpu_device() { return "metal"; }

Path executable_path() {
  std::array<char, PATH_MAX> path{};
  uint32_t size = path.size();
  _NSGetExecutablePath(path.data(), &size);
  return std::filesystem::canonical(path.data());
}

void prefer_huge_pages(void* /*start*/, size_t /*bytes*/) {}

bool move_path(const Path& from, const Path& to, Move move) {
  return renamex_np(from.c_str(), to.c_str(), move == Move::exchange ? RENAME_SWAP : 0) == 0;
}

}  // namespace silt
#endif
