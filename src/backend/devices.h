// Opens a backend by the name that --device takes.
#pragma once

#include <memory>
#include <string_view>

#include "backend/backend.h"

namespace silt {

struct BackendOptions {
  int threads = 1;
  bool weights_in_file = false;  // a wish; BackendTraits says whether the backend grants it
  size_t memory = 0;             // the cap that the caller will keep to, or 0
  // F16 or Q8_0. The latter is for dense attention alone, with heads that are a multiple of 32 wide.
  Type kv_type = Type::f16;
  bool fp8_prefill = false;  // for the matmuls of long prompts; see Span::prompt_rows
};

// Fails, with the cause, if the device cannot be used. There is no fallback here.
std::unique_ptr<Backend> open_backend(std::string_view name, const BackendOptions& options);

}  // namespace silt
