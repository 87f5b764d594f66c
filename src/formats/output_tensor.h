// A tensor for the GGUF and safetensors writers, whose bytes are made as they are written.
#pragma once

#include "base/output_file.h"
#include "formats/model_file.h"

namespace silt {

struct OutputTensor {
  std::string name;
  std::string type_name;     // safetensors'
  uint32_t type_number = 0;  // GGUF's
  std::vector<int64_t> shape;
  size_t size = 0;
  std::function<void(OutputFile&)> write;
};

OutputTensor output_tensor(const std::string& name, Type type, std::vector<int64_t> shape,
                           std::function<void(OutputFile&)> write);

OutputTensor copy_of(const HostTensor& tensor);
OutputTensor copy_of(const OpaqueTensor& tensor);

// Leaves none of a mapped tensor resident.
void write_bytes(OutputFile& out, const HostTensor& tensor);

}  // namespace silt
