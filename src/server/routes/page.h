// The web page, which is part of the program, and the routes that only it uses. docs/page.md is its manual.
#pragma once

#include <optional>

#include "server/http/access.h"
#include "server/models/models.h"

namespace silt {

// Nothing if the path is none of the page's.
std::optional<HttpResponse> page_file(std::string_view path);

// The models and pockets that the request's key may choose, and whether it may teach.
HttpResponse describe_session(Models& models, const Access& access, const HttpRequest& request);

HttpResponse parse_markdown(const HttpRequest& request);

}  // namespace silt
