// The grammar of JSON numbers between two bounds.
#pragma once

#include "grammar/grammar.h"

namespace silt {

// The bounds belong to the range and may be infinite. Every number has few enough digits to come to an end: 18 before
// the point, and 9 after it if there is a bound.
Expr number_between(Grammar& grammar, double low, double high, bool whole);

}  // namespace silt
