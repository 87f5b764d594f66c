// Matrices of integer codes in groups: weight = scale * (code - zero point).
//
// The codes are kept, in the smallest block type that holds them. Scales and offsets become F16. Where a block of 32
// columns would span several groups, as with GPTQ's act-order, the weights are rounded to Q8_0 instead.
#pragma once

#include "base/error.h"
#include "formats/module_tensors.h"

namespace silt {

// The smallest of the block types with 32 elements for codes of that many bits.
Type integer_block_type(int bits, bool symmetric);

// From a little-endian stream of bits. There is a multiple of 8 codes.
void unpack_codes(const std::byte* stream, int bits, std::span<uint8_t> codes);

// Neither the config nor the module's weight_shape tells how many bits its codes have.
class UnknownCodeWidth : public Error {
 public:
  using Error::Error;
};

LazyTensor read_gptq(ModuleTensors& module);
LazyTensor read_awq(ModuleTensors& module);

// compressed-tensors' pack-quantized and int-quantized.
LazyTensor read_packed_integers(ModuleTensors& module);
LazyTensor read_int8(ModuleTensors& module);

}  // namespace silt
