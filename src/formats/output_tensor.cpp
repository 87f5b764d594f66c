#include "formats/output_tensor.h"

#include <algorithm>

namespace silt {

OutputTensor output_tensor(const std::string& name, Type type, std::vector<int64_t> shape,
                           std::function<void(OutputFile&)> write) {
  const size_t size = byte_count(type, HostTensor{.shape = shape}.elements());
  return {name, std::string(info(type).name), static_cast<uint32_t>(type), std::move(shape), size, std::move(write)};
}

OutputTensor copy_of(const HostTensor& tensor) {
  return output_tensor(tensor.name, tensor.type, tensor.shape, [tensor](OutputFile& out) { write_bytes(out, tensor); });
}

OutputTensor copy_of(const OpaqueTensor& tensor) {
  const HostTensor& stored = tensor.stored;
  return {stored.name,  tensor.type_name,    tensor.type_number,
          stored.shape, stored.bytes.size(), [stored](OutputFile& out) { write_bytes(out, stored); }};
}

void write_bytes(OutputFile& out, const HostTensor& tensor) {
  constexpr size_t step = size_t{32} << 20;
  const HostTensor whole = tensor.without_gaps();
  for (size_t done = 0; done < whole.bytes.size(); done += step) {
    const auto part = whole.bytes.subspan(done, std::min(step, whole.bytes.size() - done));
    out.write(part);
    whole.evict(part);
  }
}

}  // namespace silt
