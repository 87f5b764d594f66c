// Rounding of integers, for host and device code alike.
#pragma once

#include <type_traits>

namespace silt::cuda {

template <class Integer>
constexpr Integer ceil_div(Integer count, std::type_identity_t<Integer> size) {
  return (count + size - 1) / size;
}

template <class Integer>
constexpr Integer round_up(Integer count, std::type_identity_t<Integer> size) {
  return ceil_div(count, size) * size;
}

}  // namespace silt::cuda
