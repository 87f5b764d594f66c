// What the fuzzers and the mutation tests ask of a parser: refuse the bytes with an Error, or give sound tensors.
#pragma once

#include <span>
#include <stdexcept>

#include "base/error.h"
#include "tensor/tensor.h"

namespace silt {

// Returns whether the bytes were accepted. An unsound result throws std::logic_error.
template <class Parse>
bool exercise(Parse parse, std::span<const std::byte> bytes) {
  try {
    for (const auto& [name, tensor] : parse(bytes, "input", {}).tensors) {
      const bool inside =
          tensor.bytes.data() >= bytes.data() && std::to_address(tensor.bytes.end()) <= std::to_address(bytes.end());
      if (!inside || tensor.bytes.size() != tensor.rows() * tensor.row_bytes()) throw std::logic_error(name);
      tensor.to_floats();
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace silt
