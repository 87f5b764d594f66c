#include "server/routes/page.h"

namespace silt {
namespace {

constexpr std::string_view html =
#include "embedded/page.html.inc"
    ;
constexpr std::string_view style =
#include "embedded/page.css.inc"
    ;
constexpr std::string_view script =
#include "embedded/page.js.inc"
    ;

// The page can load and call nothing but this server, run no inline script, and stand in no other site's frame.
constexpr const char* policy =
    "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'";

HttpResponse file(std::string_view type, std::string_view content) {
  return {.content_type = text("text/{}; charset=utf-8", type),
          .body = std::string(content),
          .headers = {{"Content-Security-Policy", policy}}};
}

}  // namespace

std::optional<HttpResponse> page_file(std::string_view path) {
  if (path == "/" || path == "/slide") return file("html", html);
  if (path == "/page.css") return file("css", style);
  if (path == "/page.js") return file("javascript", script);
  return {};
}

}  // namespace silt
