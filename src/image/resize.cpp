#include "image/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <span>
#include <vector>

#include "base/thread_pool.h"

namespace silt {
namespace {

constexpr int fraction_bits = 22;
constexpr int32_t one_half = 1 << (fraction_bits - 1);

double sinc(double t) { return t == 0 ? 1 : std::sin(t * std::numbers::pi) / (t * std::numbers::pi); }

double response(Filter filter, double t) {
  if (filter == Filter::lanczos) return t >= -3 && t < 3 ? sinc(t) * sinc(t / 3) : 0;
  t = std::abs(t);
  if (t < 1) return (1.5 * t - 2.5) * t * t + 1;
  return t < 2 ? ((2.5 - 0.5 * t) * t - 4) * t + 2 : 0;
}

// What makes one output pixel: a weight for each input pixel from `first` on.
struct Taps {
  int first;
  std::vector<int32_t> weights;
};

// Shrinking widens the filter, which prevents aliasing.
std::vector<Taps> plan_taps(int from, int to, Filter filter) {
  const double ratio = static_cast<double>(from) / to;
  const double widening = std::max(ratio, 1.0);
  const double support = (filter == Filter::lanczos ? 3 : 2) * widening;
  std::vector<Taps> all(to);
  std::vector<double> exact;
  for (int index = 0; Taps& taps : all) {
    const double centre = (index++ + 0.5) * ratio;
    taps.first = std::max(0, static_cast<int>(std::floor(centre - support + 0.5)));
    exact.resize(std::min(from, static_cast<int>(std::floor(centre + support + 0.5))) - taps.first);
    double sum = 0;
    for (int at = taps.first; double& weight : exact)
      sum += weight = response(filter, (at++ - centre + 0.5) * (1 / widening));
    for (const double weight : exact) taps.weights.push_back(std::lround(weight / sum * (1 << fraction_bits)));
  }
  return all;
}

uint8_t to_byte(int32_t sum) { return std::clamp(sum >> fraction_bits, 0, 255); }

Image resize_width(const Image& image, int width, Filter filter, int threads) {
  const std::vector<Taps> plan = plan_taps(image.size().width, width, filter);
  Image result({width, image.size().height});
  ThreadPool(threads_for_bytes(image.bytes() + result.bytes(), threads))
      .run(image.size().height, [&](int y, int /*thread*/) {
        uint8_t* out = result.at(0, y);
        for (const Taps& taps : plan) {
          std::array<int32_t, 3> sums{one_half, one_half, one_half};
          for (const uint8_t* pixel = image.at(taps.first, y); const int32_t weight : taps.weights) {
            for (int32_t& sum : sums) sum += weight * *pixel++;
          }
          out = std::ranges::transform(sums, out, to_byte).out;
        }
      });
  return result;
}

Image resize_height(const Image& image, int height, Filter filter, int threads) {
  Image result({image.size().width, height});
  const std::vector<Taps> plan = plan_taps(image.size().height, height, filter);
  ThreadPool pool(threads_for_bytes(image.bytes() + result.bytes(), threads));
  std::vector by_thread(pool.size(), std::vector<int32_t>(image.row_bytes()));
  pool.run(height, [&](int y, int thread) {
    const Taps& taps = plan[y];
    const std::span sums(by_thread[thread]);
    std::ranges::fill(sums, one_half);
    for (const uint8_t* value = image.at(0, taps.first); const int32_t weight : taps.weights) {
      for (int32_t& sum : sums) sum += weight * *value++;
    }
    std::ranges::transform(sums, result.at(0, y), to_byte);
  });
  return result;
}

}  // namespace

Image resize(const Image& image, ImageSize size, Filter filter, int threads) {
  if (size == image.size()) return image.crop(0, 0, size);
  const int fewer_columns = image.size().width - size.width;
  const int fewer_rows = image.size().height - size.height;
  if (fewer_columns == 0) return resize_height(image, size.height, filter, threads);
  if (fewer_rows == 0) return resize_width(image, size.width, filter, threads);
  // Each pass rounds, so their order matters. This is Pillow 13's.
  return fewer_rows > std::max(0, 2 * fewer_columns)
             ? resize_width(resize_height(image, size.height, filter, threads), size.width, filter, threads)
             : resize_height(resize_width(image, size.width, filter, threads), size.height, filter, threads);
}

}  // namespace silt
