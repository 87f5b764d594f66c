// Intel AMX-INT8: exact dot products between 16 rows of inputs and a panel of 16 features. AMX-BF16 would spare scaling
// each sum of 32 terms in vector registers, but would not be bit-identical to the kernels for small batches.
#pragma once

#include <array>
#include <cstdint>

namespace silt::cpu {

#ifdef __x86_64__

// Double-buffered over two sets of tile registers: 0 and 1 hold sums, 2 and 3 inputs, 4 and 5 weights.
class Amx {
 public:
  static constexpr int rows = 16;
  static constexpr int depth = 32;

  struct alignas(64) Dots {
    int32_t of[rows][16];
  };

  Amx() {
    struct alignas(64) Layout {
      std::array<uint8_t, 16> palette{1};
      std::array<uint16_t, 16> row_bytes{64, 64, depth, depth, 64, 64};
      std::array<uint8_t, 16> row_counts{rows, rows, rows, rows, depth / 4, depth / 4};
    };
    static constexpr Layout layout;
    asm volatile("ldtilecfg %0" : : "m"(layout));
  }
  ~Amx() { asm volatile("tilerelease"); }
  Amx(const Amx&) = delete;
  Amx& operator=(const Amx&) = delete;

  // Both are signed bytes. Strides are in bytes.
  template <int set>
  void start(const void* inputs, int64_t input_stride, const void* weights, int64_t weight_stride) const {
    asm volatile(
        "tilezero %%tmm%c[sums]\n"
        "tileloadd (%[inputs],%[input_stride]), %%tmm%c[a]\n"
        "tileloadd (%[weights],%[weight_stride]), %%tmm%c[b]\n"
        "tdpbssd %%tmm%c[b], %%tmm%c[a], %%tmm%c[sums]"
        :
        : [inputs] "r"(inputs), [input_stride] "r"(input_stride), [weights] "r"(weights),
          [weight_stride] "r"(weight_stride), [sums] "i"(set), [a] "i"(2 + set), [b] "i"(4 + set)
        : "memory");
  }

  template <int set>
  void finish(Dots& dots) const {
    asm volatile("tilestored %%tmm%c[sums], (%[to],%[stride])"
                 : "=m"(dots)
                 : [to] "r"(&dots), [stride] "r"(int64_t{sizeof dots.of[0]}), [sums] "i"(set));
  }
};

#endif

}  // namespace silt::cpu
