// The CPU backend: SIMD kernels, chosen at run time, on a thread pool. Results depend on the SIMD target, but are
// bit-identical for any batch and any number of threads.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"

namespace silt {

// The SIMD targets of this build that this processor can run, best first.
std::vector<std::string> cpu_targets();

// Where matrices are kept. Those left in their mapped file take no memory beyond the page cache, and give the same
// results. They are repacked for each batch, which is slower, and support no backward pass.
enum class Residence : uint8_t { memory, file };

// An empty target means the one that SILT_CPU_TARGET names, or else the best.
std::unique_ptr<Backend> make_cpu_backend(int threads, std::string_view target = {},
                                          Residence residence = Residence::memory, Type kv_type = Type::f16);

}  // namespace silt
