// The options of other servers that would change a reply and are not implemented.
#pragma once

#include "server/routes/fields.h"

namespace silt {

// Refuses those among the fields that nobody has read, unless they are switched off.
void refuse_unsupported(Fields& body);

}  // namespace silt
