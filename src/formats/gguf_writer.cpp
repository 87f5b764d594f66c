#include "formats/gguf_writer.h"

#include "formats/gguf.h"

namespace silt {
namespace {

std::string counted(std::string_view string) { return stored_bytes<uint64_t>(string.size()).append(string); }

std::string list_start(GgufKind kind, uint64_t count) {
  return stored_bytes(GgufKind::list) + stored_bytes(kind) + stored_bytes(count);
}

}  // namespace

std::string gguf_value(uint32_t number) { return stored_bytes(GgufKind::u32) + stored_bytes(number); }
std::string gguf_value(uint64_t number) { return stored_bytes(GgufKind::u64) + stored_bytes(number); }
std::string gguf_value(std::string_view string) { return stored_bytes(GgufKind::string) + counted(string); }
std::string gguf_value(int32_t number) { return stored_bytes(GgufKind::i32) + stored_bytes(number); }
std::string gguf_value(float number) { return stored_bytes(GgufKind::f32) + stored_bytes(number); }
std::string gguf_flag(bool flag) { return stored_bytes(GgufKind::flag) + stored_bytes(flag); }

std::string gguf_value(const std::vector<int32_t>& numbers) {
  std::string value = list_start(GgufKind::i32, numbers.size());
  for (const int32_t number : numbers) value += stored_bytes(number);
  return value;
}

std::string gguf_value(const std::vector<float>& numbers) {
  std::string value = list_start(GgufKind::f32, numbers.size());
  for (const float number : numbers) value += stored_bytes(number);
  return value;
}

std::string gguf_value(const std::vector<std::string>& strings) {
  std::string value = list_start(GgufKind::string, strings.size());
  for (const std::string& string : strings) value += counted(string);
  return value;
}

void write_gguf(OutputFile& out, const RawMetadata& metadata, std::span<const OutputTensor> tensors, size_t alignment) {
  const auto padding = [&](size_t size) { return (alignment - size % alignment) % alignment; };
  const size_t start = out.size();
  out.write("GGUF" + stored_bytes<uint32_t>(3) + stored_bytes<uint64_t>(tensors.size()) +
            stored_bytes<uint64_t>(metadata.size()));
  for (const auto& [key, value] : metadata) {
    out.write(counted(key));
    out.write(value);
  }
  uint64_t offset = 0;
  for (const OutputTensor& tensor : tensors) {
    out.write(counted(tensor.name) + stored_bytes<uint32_t>(tensor.shape.size()));
    for (size_t axis = tensor.shape.size(); axis-- > 0;) out.write(stored_bytes(tensor.shape[axis]));
    out.write(stored_bytes(tensor.type_number) + stored_bytes(offset));
    offset += tensor.size + padding(tensor.size);
  }
  out.write_zeros(padding(out.size() - start));
  for (const OutputTensor& tensor : tensors) {
    tensor.write(out);
    out.write_zeros(padding(tensor.size));
  }
}

}  // namespace silt
