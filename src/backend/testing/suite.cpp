#include "backend/testing/suite.h"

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

}  // namespace

void Ops::SetUp() {
  static std::map<std::string, std::unique_ptr<Backend>> opened;
  std::unique_ptr<Backend>& slot = opened[GetParam()];
  try {
    if (!slot) slot = open(GetParam());
  } catch (const Error& error) {
    if (GetParam() != "cuda" && !std::string_view(error.what()).starts_with("this build has no")) throw;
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
    rounds_weights |= limit < unrounded_limit && backend().name() == "mlx" && mlx_rounds(matrix.type);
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
