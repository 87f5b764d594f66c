// The SIMD kernels, as tables of functions for one target (run-time dispatch). The ops that call them are compiled
// once.
//
// In every matmul a vector's lanes are output features, and each lane accumulates in input order. That makes the result
// batch-invariant and independent of tiling and thread count.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tensor/type.h"

namespace silt::cpu {

// Counts are arbitrary. An output may be one of the inputs.
struct VectorKernels {
  float (*dot)(const float* a, const float* b, int count);
  float (*largest)(const float* x, int count);
  float (*exponentiate)(float* x, float shift, int count);  // x = exp(x - shift); returns their sum
  void (*add)(const float* a, const float* b, float* out, int count);
  void (*scale)(const float* x, float factor, float* out, int count);
  void (*multiply)(const float* a, const float* b, float factor, float* out, int count);
  void (*add_scaled)(float* to, float factor, const float* from, int count);
  void (*gate)(const float* gate, const float* x, float* out, int count);             // sigmoid(gate) * x
  void (*glu)(const float* gate, const float* up, float* out, int count);             // silu(gate) * up
  void (*glu_derivative)(const float* gate, const float* up, float* out, int count);  // silu'(gate) * up
  void (*to_halves)(const float* x, uint16_t* out, int count);
  void (*from_halves)(const uint16_t* x, float* out, int count);
  void (*from_codes)(const int8_t* x, float* out, int count);  // a multiple of 16
  void (*center)(const float* x, float* out, int count);       // x - mean(x)
  void (*gelu_erf)(const float* x, float* out, int count);
  void (*gelu_tanh)(const float* x, float* out, int count);
};

// GEMM: c = a * b, or c += a * b. The matrix b is divided into panels that are two vectors wide.
struct Gemm {
  int rows;
  int depth;
  int width;  // whole panels; for F16, any multiple of 16
  const float* a;
  int64_t a_stride;
  Type type;  // of b: F32, F16 or BF16
  const void* b;
  int64_t b_stride;      // elements from one step of the depth to the next
  int64_t panel_stride;  // and from one panel to the next
  float* c;
  int64_t c_stride;
  bool add = false;
  bool prefetch_next = false;  // the panels after b will be used next
};

struct FloatKernels {
  int lanes;  // 32-bit words in a vector
  void (*multiply)(const Gemm& gemm);

  // Makes a vector of each of `words` (4 or more) 32-bit columns of `lanes` rows. Strides are in bytes.
  void (*transpose)(const void* from, int64_t from_stride, int words, void* to, int64_t to_stride);

  // Makes a panel of 2 * lanes stored rows. BF16 puts rows r and r + lanes in one word, to be split by a shift.
  void (*make_panel)(Type type, const std::byte* rows, int columns, std::byte* panel);

  // Writes a part of a panel as F32.
  void (*expand)(Type type, const std::byte* panel, int columns, float* out);
};

// 32 activations, quantised to int8 with one scale.
struct InputBlock {
  int8_t codes[32];
  float scale;
  float sum;           // of the codes
  float half_sums[2];  // of each 16
  int32_t starts[2];   // initial accumulator for each 16, which corrects for a weight zero point of 32
  int32_t start;       // and for all 32, with a zero point of 128
};

// The same in 16 bits, for targets whose byte multiply-add would saturate on 8-bit weights.
struct WideInputBlock {
  int16_t codes[32];  // each four in the order 0, 2, 1, 3
  float scale;        // divided by 256, as the matching weights are multiplied by 256
  float sum;          // multiplied by 256
};

// Quantised activations are [rows / input_tile][blocks][input_tile], or the same with amx_tile.
inline constexpr int input_tile = 4;
inline constexpr int amx_tile = 16;
inline constexpr int min_amx_rows = 64;  // fewer are memory-bound, and gain nothing

// A matmul of more rows than this is a GEMM, which computes whole tiles of rows.
inline constexpr int max_gemv_rows = 2;

// out = inputs * the transpose of some pairs of panels.
struct QuantizedGemm {
  int rows;
  int tile;  // of the inputs; amx_tile selects AMX
  int columns;
  int features;  // a multiple of 2 * lanes
  const std::byte* panels;
  const void* inputs;
  float* out;  // padded to whole tiles of rows
  int64_t out_stride;
};

// The rows of tensor/quant/grids.h, with the digit of element i in byte i % 4, in the high nibble from 4 on.
extern const uint32_t* const spread_grid_rows;

struct PackedFormat {
  bool wide;  // takes WideInputBlock
  void (*multiply)(const QuantizedGemm& gemm);

  // Dequantises some blocks of two panels, `stride` bytes apart, into one F32 panel.
  void (*expand)(const std::byte* panel, int64_t stride, int columns, float* out);
};

struct PackedKernels {
  PackedFormat (*format)(Type type);

  // Quantises one row of activations. Either output may be null.
  void (*quantize)(const float* x, int columns, int tile, InputBlock* blocks, WideInputBlock* wide_blocks);
};

// What the delta rule needs of a row, besides its vectors.
struct DeltaGates {
  float decay;
  float beta;
  float q_dot_k;  // q . k
};

// One value head over a span's rows. A matrix is [value_size / strip][key_size][strip].
struct DeltaRule {
  int rows;
  int key_size;
  int value_size;
  const float* q;
  const float* k;
  const float* v;
  const DeltaGates* gates;
  const float* before;
  float* after;  // may be `before`
  float* out;
  int64_t out_stride;
};

struct DeltaKernels {
  // out[row] = sum over taps of weights[channel][tap] * inputs[row + tap], for at most 128 channels.
  void (*convolve)(const float* const* inputs, int rows, const float* weights, int channels, bool silu, float* out);
  int (*strip)(int value_size);
  void (*advance)(const DeltaRule& rule);
};

VectorKernels vector_kernels(int64_t target);
FloatKernels float_kernels(int64_t target);
PackedKernels packed_kernels(int64_t target);
DeltaKernels delta_kernels(int64_t target);

struct Kernels : VectorKernels {
  FloatKernels floats;
  PackedKernels packed;
  DeltaKernels delta;
  bool has_amx;

  Kernels(int64_t target, bool amx)
      : VectorKernels(vector_kernels(target)),
        floats(float_kernels(target)),
        packed(packed_kernels(target)),
        delta(delta_kernels(target)),
        has_amx(amx) {}

  int panel_width() const { return 2 * floats.lanes; }
  int tile_for(int rows) const { return has_amx && rows >= min_amx_rows ? amx_tile : input_tile; }
};

}  // namespace silt::cpu
