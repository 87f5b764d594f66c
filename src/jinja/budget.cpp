#include "jinja/budget.h"

#include "base/error.h"

namespace silt::jinja {
namespace {

constexpr size_t bytes_per_step = 128;

thread_local Budget* current = nullptr;

}  // namespace

Budget::Budget(int64_t steps) : steps_left_(steps) { current = this; }

Budget::~Budget() { current = nullptr; }

void Budget::spend(size_t steps) {
  if (!current) return;
  current->steps_left_ -= static_cast<int64_t>(steps);
  if (current->steps_left_ < 0) fail("rendering takes too many steps");
}

void Budget::scan(size_t bytes) { spend(1 + bytes / bytes_per_step); }

void Budget::acquire(size_t bytes) {
  if (!current) return;
  current->bytes_left_ -= static_cast<int64_t>(bytes);
  if (current->bytes_left_ < 0) fail("rendering needs more than {} of memory", human_bytes(max_memory_bytes));
  scan(bytes);
}

void Budget::release(size_t bytes) {
  if (current) current->bytes_left_ += static_cast<int64_t>(bytes);
}

Nested::Nested(int& depth, int limit) : depth_(depth) {
  if (depth >= limit) fail("nesting is deeper than {} levels", limit);
  ++depth;
}

}  // namespace silt::jinja
