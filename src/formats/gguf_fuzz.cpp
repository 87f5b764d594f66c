#include "formats/gguf.h"
#include "formats/testing/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  silt::exercise(silt::parse_gguf, std::as_bytes(std::span(data, size)));
  return 0;
}
