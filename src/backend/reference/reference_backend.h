// The backend of plain loops in F64, against which the others are tested.
#pragma once

#include "backend/backend.h"

namespace silt {

// With `round_cache`, the KV cache is rounded to F16, as the fast backends store it. `round_probabilities` rounds
// attention's probabilities to BF16.
std::unique_ptr<Backend> make_reference_backend(int threads, bool round_cache = false,
                                                bool round_probabilities = false);

// The same, posing as a discrete device, so that offloading can be planned and tested on any machine.
std::unique_ptr<Backend> make_discrete_reference_backend(int threads);

// The F64 storage of an input or a result in a program of this backend, for checks that F32 would blur.
std::span<double> exact_values(Program& program, Value value);

}  // namespace silt
