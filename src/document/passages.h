// Turns a document's blocks into passages: decides what stays together, and what needs its heading or lead-in.
#pragma once

#include "document/outline.h"

namespace silt::document {

Document make_passages(Outline outline);

}  // namespace silt::document
