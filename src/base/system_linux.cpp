// system.h on Linux.
#ifdef __linux__
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <set>
#include <vector>

#include "base/error.h"
#include "base/system.h"

namespace silt {
namespace {

constexpr double kibibyte = 1024;
constexpr double unlimited = std::numeric_limits<double>::infinity();

// What follows `label` on the first line that begins with it. Empty if there is no such line or file.
std::string field(const Path& file, std::string_view label = "") {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(label)) return line.substr(label.size());
  }
  return "";
}

// The kernel spells "no limit" as "max" or -1; both give `otherwise`.
double amount(const std::string& digits, double otherwise) {
  char* end = nullptr;
  const double value = std::strtod(digits.c_str(), &end);
  return end == digits.c_str() || value < 0 ? otherwise : value;
}

// The folders of this process's control group and of its ancestors, in both versions of the hierarchy.
std::vector<Path> cgroups(const std::string& controller) {
  std::vector<Path> folders;
  std::ifstream lines("/proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {  // id:controller,controller:/path
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    Path folder = Path("/sys/fs/cgroup") / controllers;
    folders.push_back(folder);
    for (const Path& name : Path(line.substr(second + 1)).relative_path()) folders.push_back(folder /= name);
  }
  return folders;
}

double processor_quota(const Path& group) {
  const std::string both = field(group / "cpu.max");  // "quota period"
  if (!both.empty()) return amount(both, unlimited) / amount(both.substr(both.find(' ') + 1), 1);
  return amount(field(group / "cpu.cfs_quota_us"), unlimited) / amount(field(group / "cpu.cfs_period_us"), 1);
}

// Cached file pages count against a cgroup's limit but are reclaimed on demand, so they count as free.
double memory_headroom(const Path& group) {
  const auto value = [&](const char* file, const char* label, double otherwise) {
    return amount(field(group / file, label), otherwise);
  };
  const double version2 = value("memory.max", "", unlimited) - value("memory.current", "", 0) +
                          value("memory.stat", "active_file ", 0) + value("memory.stat", "inactive_file ", 0);
  const double version1 = value("memory.limit_in_bytes", "", unlimited) - value("memory.usage_in_bytes", "", 0) +
                          value("memory.stat", "total_active_file ", 0) +
                          value("memory.stat", "total_inactive_file ", 0);
  return std::min(version1, version2);
}

double process_bytes(std::string_view label) { return amount(field("/proc/self/status", label), 0) * kibibyte; }

double limit_headroom(int resource, std::string_view usage_label) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return unlimited;
  return static_cast<double>(limit.rlim_cur) - process_bytes(usage_label);
}

}  // namespace

int usable_cores() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const std::string siblings = field(text("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  auto count = static_cast<double>(cores.size());
  for (const Path& group : cgroups("cpu")) count = std::min(count, std::floor(processor_quota(group)));
  return std::max(1, static_cast<int>(count));
}

size_t available_memory() {
  const double physical = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
  double room = amount(field("/proc/meminfo", "MemAvailable:"), physical / kibibyte) * kibibyte;
  for (const Path& group : cgroups("memory")) room = std::min(room, memory_headroom(group));
  room = std::min({room, limit_headroom(RLIMIT_AS, "VmSize:"), limit_headroom(RLIMIT_DATA, "VmData:")});
  return static_cast<size_t>(std::max(room, 0.0));
}

size_t peak_resident_memory() {
  // getrusage also counts the parent's memory from before exec, so it serves only kernels that lack VmHWM.
  if (const double peak = process_bytes("VmHWM:"); peak > 0) return static_cast<size_t>(peak);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<size_t>(static_cast<double>(usage.ru_maxrss) * kibibyte);
}

std::string processor_name() {
  const std::string name = field("/proc/cpuinfo", "model name");
  if (const size_t start = name.find_first_not_of(" \t:"); start != std::string::npos) return name.substr(start);
  utsname system{};  // Arm kernels give no name
  uname(&system);
  return system.machine;
}

bool enable_amx() {
#ifdef __x86_64__
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack
  constexpr int tile_data = 18;
  return __builtin_cpu_supports("amx-int8") && syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

std::optional<std::string_view> gpu_device() {
  std::error_code missing;
  if (!std::filesystem::exists("/dev/nvidiactl", missing)) return std::nullopt;
  return "cuda";
}

Path executable_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

void prefer_huge_pages(void* start, size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

bool move_path(const Path& from, const Path& to, Move move) {
  return renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), move == Move::exchange ? RENAME_EXCHANGE : 0) == 0;
}

}  // namespace silt
#endif
