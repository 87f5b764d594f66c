// The subset of Jinja that chat templates use, configured as in transformers. See docs/templates.md.
#pragma once

#include <string_view>

#include "jinja/syntax.h"

namespace silt::jinja {

// Failures name the line. Safe to render from several threads.
class Template {
 public:
  explicit Template(std::string_view source);
  Template(const Template&) = delete;
  Template& operator=(const Template&) = delete;

  Text render(const Items& variables, int64_t steps = max_steps) const;

 private:
  Tree tree_;
};

}  // namespace silt::jinja
