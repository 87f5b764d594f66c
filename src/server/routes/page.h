// The web page, which is part of the program.
#pragma once

#include <optional>

#include "server/http/http.h"

namespace silt {

// Nothing if the path is none of the page's.
std::optional<HttpResponse> page_file(std::string_view path);

}  // namespace silt
