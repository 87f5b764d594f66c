// The op suite: an encoder's ops against the reference.
#include "backend/testing/suite.h"
#include "base/error.h"

namespace silt::testing {
namespace {

TEST_P(Ops, NormalisesLayers) {
  for (const int width : {37, 384, 1152}) {
    check(text("width {}", width), rounded_limit, [&](Rig& rig) {
      Graph& graph = rig.graph;
      // The first bias gives the second norm a mean far above its deviation, which a variance in one pass would lose.
      const Value x = graph.layer_norm(graph.input(width), rig.norm(width), rig.parameters({width}, 500, 501));
      graph.result(graph.layer_norm(x, rig.norm(width), rig.parameters({width}, -1, 1)));
      rig.compile({45, 1});
      for (const int rows : {1, 45}) rig.run({Role::prefill, {{.rows = rows}}});
    });
  }
}

TEST_P(Ops, TellsTheFormsOfGeluApart) {
  constexpr double limit = 1e-5;  // the forms differ by 2e-4 at a scale of 1
  for (const float scale : {0.01F, 1.0F, 30.0F}) {
    check(text("scale {}", scale), limit, [&](Rig& rig) {
      rig.input_scale = scale;
      const Value x = rig.graph.input(203);
      for (const auto form : {Gelu::Form::erf, Gelu::Form::tanh}) rig.graph.result(rig.graph.gelu(x, form));
      rig.compile({45, 1});
      for (const int rows : {1, 45}) rig.run({Role::prefill, {{.rows = rows}}});
    });
  }
}

TEST_P(Ops, AttendsBothWaysWithinSpans) {
  for (const auto& [heads, size] : {std::pair{4, 8}, {3, 32}, {2, 64}, {4, 72}, {1, 128}}) {
    for (const bool rotates : {false, true}) {
      check(text("{} heads of {}, RoPE: {}", heads, size, rotates), rotates ? unrounded_limit : rounded_limit,
            [&](Rig& rig) {
              Graph& graph = rig.graph;
              rig.inputs = rotates ? Rig::Inputs::normal : Rig::Inputs::exact;
              const auto input = [&] { return graph.input(heads * size); };
              graph.result(graph.bidirectional_attention(
                  {input(), input(), input(), heads, size, rotates ? graph.input(size) : Value{}}));
              rig.compile({720, 1});
              rig.run({Role::prefill, {{.rows = 3}, {.rows = 139}, {.rows = 1}, {.rows = 64}, {.rows = 33}}});
              for (const int rows : {1, 128, 713}) rig.run({Role::prefill, {{.rows = rows}}});
              rig.run({Role::prefill, {{.rows = 17}, {.rows = 65}}});
            });
    }
  }
}

}  // namespace
}  // namespace silt::testing
