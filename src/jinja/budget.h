// The limits on a template, which is untrusted code, and the meter that holds a render to them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace silt::jinja {

inline constexpr size_t max_source_bytes = 1'000'000;
inline constexpr size_t max_text_bytes = 32'000'000;  // any string, and the output
inline constexpr int64_t max_memory_bytes = 256'000'000;
inline constexpr int64_t max_steps = 30'000'000;
inline constexpr int max_nesting = 100;     // of tags, brackets and data
inline constexpr int max_call_depth = 500;  // of expressions and macros while they run

// Meters the work and the memory of this thread for as long as it lives.
class Budget {
 public:
  explicit Budget(int64_t steps);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  // These fail past a limit, and do nothing on a thread without a Budget.
  static void spend(size_t steps);
  static void scan(size_t bytes);  // the cost of copying or searching
  static void acquire(size_t bytes);
  static void release(size_t bytes);

 private:
  int64_t steps_left_;
  int64_t bytes_left_ = max_memory_bytes;
};

// An allocator that charges the thread's Budget.
template <class T>
struct Metered {
  using value_type = T;

  Metered() = default;
  template <class Other>
  explicit Metered(const Metered<Other>& /*other*/) {}

  T* allocate(size_t count) {
    Budget::acquire(count * sizeof(T));
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* memory, size_t count) {
    Budget::release(count * sizeof(T));
    std::allocator<T>().deallocate(memory, count);
  }
  bool operator==(const Metered&) const = default;
};

// Counts one level of recursion for as long as it lives.
class Nested {
 public:
  Nested(int& depth, int limit);
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested() { --depth_; }

 private:
  int& depth_;
};

}  // namespace silt::jinja
