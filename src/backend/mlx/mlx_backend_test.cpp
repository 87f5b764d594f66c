// What the op suite does not reach: the F16 operands that Metal gets, the moving of pages, and other threads.
#include "backend/mlx/mlx_backend.h"

#include <thread>

#include "backend/reference/reference_backend.h"
#include "backend/testing/qwen4_ops.h"
#include "backend/testing/suite.h"
#include "base/error.h"
#include "graph/backward.h"

namespace silt::testing {
namespace {

class Mlx : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    try {
      backend_ = make_mlx_backend({.bits = GetParam()});
    } catch (const Error& error) {
      if (!std::string_view(error.what()).starts_with("this build has no")) throw;
      GTEST_SKIP() << error.what();
    }
  }

  void check(double limit, const std::function<void(Rig&)>& scenario) {
    const auto reference = make_reference_backend(1);
    Rig expected(*reference);
    Rig found(*backend_);
    scenario(expected);
    scenario(found);
    ASSERT_FALSE(expected.records.empty());
    for (size_t record = 0; record < expected.records.size(); ++record) {
      EXPECT_LE(relative_error(found.records.at(record), expected.records[record]), limit) << "record " << record;
    }
  }

  std::unique_ptr<Backend> backend_;
};

TEST_P(Mlx, HoldsEveryTypeExactlyButThoseThatItRounds) {
  std::mt19937 random;
  for (const TypeInfo& type : all_types) {
    const HostTensor matrix = random_tensor(random, type.type, 20, 512, 0.02F);
    const double exact = GetParam() == 32 ? 1e-6 : rounded_limit;
    const double six_bits = 0.03;  // a step of 1/63 over four deviations to each side would cause 0.037
    EXPECT_LE(relative_error(as_held_by(*backend_, matrix).to_floats(), matrix.to_floats()),
              type.type == Type::q6_k ? unrounded_limit
              : mlx_rounds(type.type) ? six_bits
                                      : exact)
        << type.name;
  }
}

TEST_P(Mlx, MultipliesRowsOutsideTheRangeOfF16) {
  for (const float scale : {0x1p17F, 0x1p-30F, 0.0F}) {
    check(unrounded_limit, [&](Rig& rig) {
      rig.input_scale = scale;
      for (const Type type : {Type::q4_k, Type::bf16}) {
        const Value x = rig.graph.input(256);
        const Value out = rig.graph.result(rig.graph.linear(x, rig.matrix(type, 32, 256)));
        rig.graph.result(differentiate(rig.graph, x, out, rig.graph.input(32)));
      }
      rig.compile({5, 1});
      rig.run({Role::prefill, {{.rows = 5}}});
    });
  }
}

TEST_P(Mlx, MultipliesLargeAndSmallValuesThatPassAGate) {
  for (const float scale : {200.0F, 0.1F}) {
    check(unrounded_limit, [&](Rig& rig) {
      rig.input_scale = scale;
      const Value gate = rig.graph.input(256);
      rig.graph.result(rig.graph.linear(rig.graph.glu(gate, rig.graph.input(256)), rig.matrix(Type::q4_k, 32, 256)));
      rig.compile({5, 1});
      rig.run({Role::prefill, {{.rows = 5}}});
    });
  }
}

TEST_P(Mlx, RunsAndDifferentiatesPaddedAndScaledExperts) {
  for (const Type type : {Type::q2_k, Type::nvfp4_scaled}) {
    check(GetParam() == 32 ? rounded_limit : unrounded_limit, [&](Rig& rig) {
      Experts op = random_experts(rig, {3, 2, 256, 256}, type);
      op.x = rig.graph.input(256);
      op.logits = rig.graph.input(3);
      const Value out = rig.graph.result(rig.graph.experts(op));
      rig.graph.result(differentiate(rig.graph, op.x, out, rig.graph.input(256)));
      rig.compile({33, 1});
      for (const int rows : {2, 33}) rig.run({Role::prefill, {{.rows = rows}}});
    });
  }
}

TEST_P(Mlx, RunsAndDifferentiatesWholeLayers) {
  check(unrounded_limit, [](Rig& rig) {
    const Value x = rig.graph.input(256);
    const Value out = rig.graph.result(rig.hybrid_layers(x, Type::q4_k));
    rig.compile({9, 1});
    auto& sequence = rig.sequence();
    rig.run({Role::prefill, {rig.extend(sequence, 9)}});
    rig.run({Role::decode, {rig.extend(sequence, 1)}});
    rig.graph.result(differentiate(rig.graph, x, out, rig.graph.input(256)));
    rig.compile({9, 1});
    rig.run({Role::prefill, {rig.peek(sequence, 5), rig.peek(rig.sequence(), 2)}});
  });
}

// The sequences' pages are interleaved, so each step of one alone moves pages of both.
TEST_P(Mlx, KeepsEverySequenceWhileItDefragmentsOne) {
  check(unrounded_limit, [](Rig& rig) {
    rig.graph.result(rig.graph.attention(rig.attention_on_inputs({2, 2, 16, 16, false, false})));
    rig.compile({page_tokens, 1});
    const std::array sequences{&rig.sequence(), &rig.sequence(), &rig.sequence()};
    for (int apply_rope = 0; apply_rope < 8; ++apply_rope)
      rig.run({Role::prefill, {rig.extend(*sequences[apply_rope % 3], 63)}});
    for (int apply_rope = 0; apply_rope < 12; ++apply_rope) {
      std::thread([&] { rig.run({Role::decode, {rig.extend(*sequences[rig.below(3)], 1)}}); }).join();
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Bits, Mlx, ::testing::Values(32, 16), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace silt::testing
