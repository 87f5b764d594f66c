#include "backend/testing/suite.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "backend/cpu/cpu_backend.h"
#include "backend/devices.h"
#include "backend/mlx/mlx_backend.h"
#include "backend/reference/reference_backend.h"
#include "base/error.h"
#include "base/system.h"

namespace silt::testing {
namespace {

constexpr int threads = 2;

std::vector<std::string> backend_names() {
  std::vector<std::string> names{"cuda", "mlx", "reference"};
  for (const std::string& target : cpu_targets()) names.push_back("cpu_" + target);
  return names;
}

std::unique_ptr<Backend> open(const std::string& name) {
  return name.starts_with("cpu_") ? make_cpu_backend(threads, name.substr(4)) : open_backend(name, {threads});
}

// Whether the error says that there is nothing to test. A GPU that is there and fails is no reason to skip.
bool says_absent(std::string_view message) {
  constexpr std::array<std::string_view, 4> reasons{"this build has no CUDA backend", "this build has no MLX backend",
                                                    "CUDA needs an NVIDIA driver", "CUDA finds no GPU"};
  return std::ranges::any_of(reasons, [&](std::string_view reason) { return message.starts_with(reason); });
}

bool is_required(const std::string& name) {
  const char* named = std::getenv("SILT_DEVICES");
  return named != nullptr && text(",{},", named).find("," + name + ",") != std::string::npos;
}

}  // namespace

void Ops::SetUp() {
  static std::map<std::string, std::unique_ptr<Backend>> opened;
  std::unique_ptr<Backend>& slot = opened[GetParam()];
  try {
    if (!slot) slot = open(GetParam());
  } catch (const Error& error) {
    if (!says_absent(error.what()) || is_required(GetParam())) throw;
    GTEST_SKIP() << error.what();
  }
  backend_ = slot.get();
}

void Ops::check(const std::string& label, double limit, const std::function<void(Rig&)>& scenario) {
  static std::map<std::string, std::vector<Floats>> references;  // each serves all backends
  const std::string test = ::testing::UnitTest::GetInstance()->current_test_info()->name();
  Rig rig(backend());
  bool rounds_weights = false;
  rig.replace_matrix = [&](const HostTensor& matrix) {
    rounds_weights |= backend().name() == "mlx" && mlx_rounds(matrix.type);
    return matrix;
  };
  scenario(rig);
  std::vector<Floats>& expected =
      references[text("{} {} {}", test.substr(0, test.find('/')), checks_++, rounds_weights)];
  if (expected.empty()) {
    const auto reference = make_reference_backend(usable_cores(), limit < unrounded_limit);
    Rig exact(*reference);
    exact.replace_matrix = [&](const HostTensor& matrix) {
      return rounds_weights && mlx_rounds(matrix.type) ? as_held_by(backend(), matrix) : matrix;
    };
    scenario(exact);
    expected = std::move(exact.records);
  }
  ASSERT_FALSE(expected.empty()) << label;
  ASSERT_EQ(rig.records.size(), expected.size()) << label;
  for (size_t record = 0; record < expected.size(); ++record) {
    EXPECT_LE(relative_error(rig.records[record], expected[record]), limit) << label << ", record " << record;
  }
}

INSTANTIATE_TEST_SUITE_P(On, Ops, ::testing::ValuesIn(backend_names()), [](const auto& test) { return test.param; });

}  // namespace silt::testing
