// A tensor whose rows are computed from stored ones when they are needed, so that describing it reads no weights and
// writing it to a file takes little memory.
#pragma once

#include "formats/output_tensor.h"

namespace silt {

struct LazyTensor {
  HostTensor outline;                                          // the name, type and shape
  std::vector<HostTensor> sources;                             // what it is made from; the first holds its codes
  std::function<void(int64_t row, std::byte* out)> write_row;  // is called from several threads

  // These use every core, and leave none of the sources resident.
  HostTensor make() const;
  OutputTensor output() const;
};

LazyTensor lazy_copy(const HostTensor& tensor);

// Matrices of one type and shape, behind a new first dimension.
LazyTensor stacked(std::string name, std::vector<LazyTensor> matrices);

// Row r of the result is row source_row(r).
LazyTensor gathered(const LazyTensor& tensor, std::vector<int64_t> shape, std::function<int64_t(int64_t)> source_row);

// In one of the types of tensor/quant/quantize.h.
LazyTensor requantized(const LazyTensor& tensor, Type type);

}  // namespace silt
