// Lets a reply be nothing but one of some lines.
#pragma once

#include "learn/common/model_runner.h"

namespace silt {

class Choice {
 public:
  Choice(ModelRunner& runner, std::vector<std::string> lines);

  // This and `chosen` must stay where they are until the request has ended.
  void bind(Request& request, std::string& chosen);

 private:
  void allow_next();

  std::vector<std::string> lines_;
  std::vector<Tokens> left_;  // by line; empty once it is ruled out
  std::vector<uint32_t> allowed_;
};

}  // namespace silt
