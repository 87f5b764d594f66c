// Facts about this machine and process. All OS-specific calls are behind this header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "base/file.h"

namespace silt {

// An empty variable counts as unset.
std::optional<std::string> environment(const char* name);

// Physical cores that this process may use, within its affinity mask and its cgroup's quota.
int usable_cores();

// Memory that is available without swapping, within the cgroup's and the process's limits.
size_t available_memory();

size_t peak_resident_memory();

std::string processor_name();

// Requests permission to use Intel AMX-INT8, if the processor has it.
bool enable_amx();

// The device that this machine has a driver for: "cuda" or "metal".
std::optional<std::string_view> gpu_device();

Path executable_path();

void prefer_huge_pages(void* start, size_t bytes);

// An atomic rename. After an exchange, what was at `to` is at `from`. Sets errno if it fails.
enum class Move : uint8_t { replace, exchange };
bool move_path(const Path& from, const Path& to, Move move);

// Under SILT_HOME if it is set, else under the XDG folders. Neither is made here.
Path data_folder();
Path cache_folder();

}  // namespace silt
