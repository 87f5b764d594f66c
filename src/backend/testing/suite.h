// The op suite's fixture: each test runs on every backend and SIMD target, against the reference.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "backend/testing/rig.h"

namespace silt::testing {

// The largest relative errors from F64: on operands as the kernel rounds them, and on any.
inline constexpr double rounded_limit = 1e-3;
inline constexpr double unrounded_limit = 1e-2;

class Ops : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  Backend& backend() { return *backend_; }

  // Plays the scenario here and on the reference, and compares every record.
  void check(const std::string& label, double limit, const std::function<void(Rig&)>& scenario);

 private:
  Backend* backend_ = nullptr;
  int checks_ = 0;
};

}  // namespace silt::testing
