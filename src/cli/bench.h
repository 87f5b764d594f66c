// Measures prefill and decode through the scheduler that every reply goes through, sampling included.
#pragma once

#include "cli/json_output.h"

namespace silt {

BenchResult run_bench(Engine& engine, const BenchOptions& options, int drafts = 0);

}  // namespace silt
