#include "formats/lazy_tensor.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <mutex>

#include "base/error.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "tensor/quant/blocks.h"
#include "tensor/quant/quantize.h"

namespace silt {
namespace {

void write_rows(const LazyTensor& tensor, int64_t first, int64_t count, std::byte* out) {
  constexpr int64_t task_rows = 64;
  static const int threads = usable_cores();
  const auto tasks = static_cast<int>((count + task_rows - 1) / task_rows);
  const size_t row_bytes = tensor.outline.row_bytes();
  std::once_flag failed;
  std::exception_ptr failure;
  ThreadPool(std::clamp(tasks, 1, threads)).run(tasks, [&](int task, int /*thread*/) {
    try {
      for (int64_t row = task * task_rows; row < std::min(count, (task + 1) * task_rows); ++row) {
        tensor.write_row(first + row, out + row * row_bytes);
      }
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  });
  for (const HostTensor& source : tensor.sources) source.evict(source.bytes);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

HostTensor LazyTensor::make() const {
  std::vector<std::byte> bytes(outline.rows() * outline.row_bytes());
  write_rows(*this, 0, outline.rows(), bytes.data());
  HostTensor tensor = outline;
  const auto memory = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  tensor.bytes = *memory;
  tensor.memory = memory;
  return tensor;
}

OutputTensor LazyTensor::output() const {
  return output_tensor(outline.name, outline.type, outline.shape, [tensor = *this](OutputFile& out) {
    constexpr size_t step_bytes = size_t{32} << 20;
    const size_t row_bytes = tensor.outline.row_bytes();
    const auto step = static_cast<int64_t>(step_bytes / (row_bytes + 1) + 1);
    std::vector<std::byte> bytes;
    for (int64_t first = 0; first < tensor.outline.rows(); first += step) {
      const int64_t count = std::min(step, tensor.outline.rows() - first);
      bytes.resize(count * row_bytes);
      write_rows(tensor, first, count, bytes.data());
      out.write(bytes);
    }
  });
}

LazyTensor lazy_copy(const HostTensor& tensor) {
  return {{.name = tensor.name, .type = tensor.type, .shape = tensor.shape},
          {tensor},
          [tensor](int64_t row, std::byte* out) { std::memcpy(out, tensor.row(row), tensor.row_bytes()); }};
}

LazyTensor stacked(std::string name, std::vector<LazyTensor> matrices) {
  const HostTensor first = matrices.front().outline;
  LazyTensor stack{
      {.name = std::move(name), .type = first.type, .shape = {std::ssize(matrices), first.rows(), first.columns()}}};
  for (const LazyTensor& matrix : matrices) {
    if (matrix.outline.type != first.type || matrix.outline.shape != first.shape) {
      fail("{} and {} differ in type or shape", matrix.outline.name, first.name);
    }
    stack.sources.insert(stack.sources.end(), matrix.sources.begin(), matrix.sources.end());
  }
  stack.write_row = [rows = first.rows(), all = std::make_shared<const std::vector<LazyTensor>>(std::move(matrices))](
                        int64_t row, std::byte* out) { (*all)[row / rows].write_row(row % rows, out); };
  return stack;
}

LazyTensor gathered(const LazyTensor& tensor, std::vector<int64_t> shape, std::function<int64_t(int64_t)> source_row) {
  LazyTensor result = tensor;
  result.outline.shape = std::move(shape);
  result.write_row = [write = tensor.write_row, source_row = std::move(source_row)](int64_t row, std::byte* out) {
    write(source_row(row), out);
  };
  return result;
}

LazyTensor requantized(const LazyTensor& tensor, Type type) {
  const HostTensor& old = tensor.outline;
  return {{.name = old.name, .type = type, .shape = old.shape},
          tensor.sources,
          [old, type, write = tensor.write_row](int64_t row, std::byte* out) {
            std::vector<std::byte> bytes(old.row_bytes());
            write(row, bytes.data());
            std::vector<float> values(old.columns());
            dequantize(old.type, bytes.data(), values);
            quantize(type, values, out);
          }};
}

}  // namespace silt
