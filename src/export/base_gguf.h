// An untaught model as one GGUF, in the types that it is loaded in. An export that changes the container or the types
// writes this first, and then widens it like any GGUF.
#pragma once

#include "formats/output_tensor.h"
#include "models/model.h"

namespace silt {

class BaseGguf {
 public:
  // The model passes check_exportable(), and its file must outlive this.
  explicit BaseGguf(const Model& model);

  size_t bytes() const;  // of the tensors
  void write(const Path& path, const std::function<void(size_t)>& on_written) const;

 private:
  StringMap settings_;
  std::vector<OutputTensor> tensors_;
};

}  // namespace silt
