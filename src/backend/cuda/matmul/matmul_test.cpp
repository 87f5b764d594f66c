// The op suite: shapes with more work than the GPU has SMs, and how that work is shared out.
#include <map>

#include "backend/cuda/matmul/wrap_around.h"
#include "backend/devices.h"
#include "backend/testing/suite.h"
#include "base/error.h"

namespace silt::testing {
namespace {

TEST(WrapAround, WorkersTakeEachChunkOnceAndInOrder) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return static_cast<int>(random() % most) + 1; };
  for (int trial = 0; trial < 300; ++trial) {
    const int chunks = up_to(70);
    const int each = up_to(chunks);
    const int blocks = up_to(300);
    const int max_workers = up_to(140);
    const cuda::WrapAround schedule(blocks, chunks, each, max_workers);
    ASSERT_LE(schedule.workers(), max_workers);
    std::map<std::pair<int, int>, int> reached;  // by block and split
    for (int worker = 0; worker < schedule.workers(); ++worker) {
      std::vector<cuda::ItemPart> parts;
      schedule.each_part(worker, [&](const cuda::ItemPart& part) { parts.push_back(part); });
      for (const cuda::ItemPart& part : parts) {
        const auto [found, is_new] = reached.try_emplace({part.block, part.split}, part.split * each);
        ASSERT_EQ(part.is_begun, !is_new);
        ASSERT_EQ(std::exchange(found->second, part.end), part.begin);
        ASSERT_EQ(part.is_ended, part.end == std::min(chunks, (part.split + 1) * each));
        ASSERT_TRUE(part.is_ended || &part == &parts.front());
        ASSERT_TRUE(!part.is_begun || &part == &parts.back());
      }
    }
    ASSERT_EQ(std::ssize(reached), blocks * cuda::ceil_div(chunks, each));
    for (const auto& [item, end] : reached) ASSERT_EQ(end, std::min(chunks, (item.second + 1) * each));
  }
}

constexpr int token_kinds = 7;

// Runs that many rows that decode, and then a chunk of a long prompt. Each row's token follows from its index.
const Floats& run_rows(Rig& rig, int decoding, int prefilling) {
  Batch batch{.role = prefilling > 0 ? Role::prefill : Role::decode,
              .spans = std::vector<Span>(decoding, {.rows = 1}),
              .decode_spans = decoding};
  if (prefilling > 0) batch.spans.push_back({.rows = prefilling, .prompt_rows = 5000});
  for (int row = 0; row < decoding + prefilling; ++row) batch.tokens.push_back(row % token_kinds);
  rig.run(batch);
  return rig.records.back();
}

TEST_P(Ops, LargeMatmulsGiveARowTheSameBitsInAnyBatch) {
  if (backend().name() != "cuda") GTEST_SKIP() << "too slow elsewhere";
  for (const auto& [type, rows, columns] :
       {std::tuple{Type::q4_k, 17500, 1280}, {Type::q8_0, 5120, 4352}, {Type::bf16, 9000, 800}}) {
    Rig rig(backend());
    const Value x = rig.graph.embed(rig.matrix(Type::q8_0, token_kinds, columns, Use::gather));
    rig.graph.result(rig.graph.linear(rig.graph.rms_norm(x, rig.norm(columns)), rig.matrix(type, rows, columns)));
    rig.compile({1300, 1});
    const Floats decoded = run_rows(rig, token_kinds, 0);
    const Floats prefilled = run_rows(rig, 0, token_kinds);
    EXPECT_LT(relative_error(prefilled, decoded), 1e-5);
    for (const auto& [decoding, prefilling] :
         {std::pair{9, 0}, {33, 0}, {65, 0}, {129, 0}, {256, 0}, {0, 1300}, {1, 2}, {31, 480}, {150, 700}}) {
      if (prefilling > 0 && !backend().interleaving({})) break;
      const Floats& found = run_rows(rig, decoding, prefilling);
      int differing = 0;
      for (ptrdiff_t row = 0; row < decoding + prefilling; ++row) {
        const auto alone = (row < decoding ? decoded : prefilled).begin() + row % token_kinds * rows;
        differing += std::equal(alone, alone + rows, found.begin() + row * rows) ? 0 : 1;
      }
      EXPECT_EQ(differing, 0) << info(type).name << ", " << decoding << " and " << prefilling << " rows";
    }
  }
}

Floats long_prompt_through_mlp(Backend& backend, Type type) {
  Rig rig(backend);
  Graph& graph = rig.graph;
  const Value x = graph.embed(rig.matrix(Type::q8_0, token_kinds, 768, Use::gather));
  const Value y = graph.linear(graph.rms_norm(x, rig.norm(768)), rig.matrix(type, 768, 768));
  const auto parts = graph.linear(y, {{rig.matrix(type, 768, 768)}, {rig.matrix(type, 768, 768)}});
  graph.result(graph.linear(graph.glu(parts[0], parts[1]), rig.matrix(type, 600, 768)));
  rig.compile({203, 1});
  return run_rows(rig, 0, 203);
}

TEST_P(Ops, PrefillsWithFp8Products) {
  if (backend().name() != "cuda" || !backend().interleaving({})) GTEST_SKIP() << "no FP8 products here";
  const auto narrow = open_backend("cuda", {.fp8_prefill = true});
  // E4M3 rounds by 0.027. Each matmul rounds both sides, and the GLU multiplies two results: 0.1 in all.
  for (const Type type : {Type::q2_k, Type::q4_k, Type::q6_k, Type::q8_0, Type::iq2_s, Type::iq4_xs, Type::bf16}) {
    const double error =
        relative_error(long_prompt_through_mlp(*narrow, type), long_prompt_through_mlp(backend(), type));
    EXPECT_TRUE(error > 0.01 && error < 0.12) << info(type).name << ": " << error;
  }
}

}  // namespace
}  // namespace silt::testing
