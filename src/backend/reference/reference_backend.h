// The backend of plain loops in F64, against which the others are tested.
#pragma once

#include "backend/backend.h"

namespace silt {

// With `round_cache`, keys and values are rounded to F16 as the fast backends store them.
// `round_probabilities` rounds the weights with which attention mixes its values to BF16.
std::unique_ptr<Backend> make_reference_backend(int threads, bool round_cache = false,
                                                bool round_probabilities = false);

// An input's or a result's room in a program of this backend, for checks that F32 would blur.
std::span<double> exact_values(Program& program, Value value);

}  // namespace silt
