// Base64, and the data URLs (RFC 2397) that carry it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace silt {

std::string to_base64(std::string_view bytes);
std::string to_data_url(std::string_view media_type, std::string_view bytes);

// Of base64, bare or in a data URL. It may be wrapped in lines. Nothing for any other text.
std::optional<std::string> from_base64(std::string_view given);

}  // namespace silt
