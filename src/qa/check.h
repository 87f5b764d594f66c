// The outcome of one of `silt qa`'s checks.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace silt {

struct Check {
  enum class Status : uint8_t { passed, failed, not_run };

  Status status = Status::not_run;
  std::string detail;  // what was found, or why it could not run
  std::vector<std::pair<std::string, double>> figures;

  static Status verdict(bool passed) { return passed ? Status::passed : Status::failed; }
  std::string_view status_name() const {
    return status == Status::passed ? "passed" : status == Status::failed ? "failed" : "not run";
  }
};

}  // namespace silt
