// When to send a failed request again: exponential backoff, unless the server names the time.
#pragma once

#include <functional>
#include <string>

#include "hub/http.h"

namespace silt {

class Backoff {
 public:
  // `tell` gets the cause and the length of each wait.
  explicit Backoff(std::function<void(const std::string&)> tell) : tell_(std::move(tell)) {}

  // Sleeps, or returns false if the failure will not pass, if the server asks for too long, or after too many tries.
  bool wait_after(const HttpResult& failure);

  // After an attempt that brought data.
  void reset() { waits_ = 0; }

 private:
  std::function<void(const std::string&)> tell_;
  int waits_ = 0;
};

}  // namespace silt
