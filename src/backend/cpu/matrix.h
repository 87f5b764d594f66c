// The layout of repacked weights on the CPU. A matrix is repacked once, at its stored size, into interleaved panels, so
// that a vector spans several rows.
//
// F32, F16 and BF16 lie in panels of 2 * lanes rows, column after column. A block format lies in panels of `lanes`
// rows, block after block: first a vector for each 32-bit word of the stored block, then the scales of 8 or 16 bits if
// the format has one left over. Rows of zeros fill the last 2 * lanes.
#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/memory.h"
#include "base/thread_pool.h"

namespace silt::cpu {

struct Matrix : Weight {
  std::vector<float> values;  // of Use::parameters
  HostTensor table;           // of Use::gather, and of any with Residence::file
  Memory panels;              // of the others

  // `row` and `column` are the first of a panel of `height` rows, and of a block.
  const std::byte* panel(int row, int column = 0, int height = 0) const {
    return panels.get() + row * byte_count(type, columns) + height * byte_count(type, column);
  }
};

inline const Matrix& matrix_of(const Weight* weight) { return *static_cast<const Matrix*>(weight); }
inline const float* values_of(const Weight* weight) { return matrix_of(weight).values.data(); }

constexpr int divide_up(int count, int unit) { return (count + unit - 1) / unit; }
constexpr int round_up(int count, int unit) { return divide_up(count, unit) * unit; }

// Repacks 2 * lanes rows of a stored matrix, or as many as are left.
void repack_panel(const HostTensor& tensor, int first_row, const Kernels& kernels, std::byte* to);

Memory make_panels(const HostTensor& tensor, const Kernels& kernels, ThreadPool& pool, Slabs& slabs);

void read_row(const Matrix& matrix, int row, int lanes, float* out);

}  // namespace silt::cpu
