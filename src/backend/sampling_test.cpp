#include "backend/sampling.h"

#include <cmath>

#include "backend/testing/suite.h"

namespace silt::testing {
namespace {

const Floats quarters{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};

void expect_shares(Sampling sampling, const Floats& expected) {
  constexpr int draws = 5000;
  Floats shares(quarters.size());
  for (int draw = 0; draw < draws; ++draw) {
    sampling.seed = static_cast<uint64_t>(draw) * 0x2545F4914F6CDD1DULL;
    shares.at(sample_token(quarters, sampling).token) += 1.0F / draws;
  }
  for (size_t token = 0; token < shares.size(); ++token) {
    EXPECT_NEAR(shares[token], expected[token], expected[token] == 0 ? 0 : 0.025) << token;
  }
}

TEST(Sampling, DrawsFromTheFilteredDistribution) {
  expect_shares({.temperature = 1}, {0.1F, 0.4F, 0.2F, 0.3F});
  expect_shares({.temperature = 0.5F}, {1 / 30.0F, 16 / 30.0F, 4 / 30.0F, 9 / 30.0F});
  expect_shares({.temperature = 1, .top_k = 2}, {0, 4 / 7.0F, 0, 3 / 7.0F});
  expect_shares({.temperature = 1, .top_p = 0.75F}, {0, 4 / 9.0F, 2 / 9.0F, 3 / 9.0F});
  expect_shares({.temperature = 1, .top_k = 3, .top_p = 0.75F}, {0, 4 / 7.0F, 0, 3 / 7.0F});
  expect_shares({.temperature = 1, .min_p = 0.6F}, {0, 4 / 7.0F, 0, 3 / 7.0F});
}

TEST(Sampling, AppliesPenaltiesAndTheMask) {
  const Floats logits{2, 3, -1, 3};
  const std::vector<TokenCount> seen{{1, 1}, {3, 2}};
  const std::vector<uint32_t> third{0b0100};
  EXPECT_EQ(sample_token(logits, {}).token, 1);
  EXPECT_EQ(sample_token(logits, {.repeat_penalty = 2, .seen = seen}).token, 0);
  EXPECT_EQ(sample_token(logits, {.presence_penalty = 1.5F, .seen = seen}).token, 0);
  EXPECT_EQ(sample_token(logits, {.frequency_penalty = -0.1F, .seen = seen}).token, 3);
  EXPECT_EQ(sample_token(logits, {.allowed = third}).token, 2);
  const std::vector<TokenCount> biased{{0, 0, 1.5F}};
  EXPECT_EQ(sample_token(logits, {.presence_penalty = 1, .seen = biased}).token, 0);
}

TEST_P(Ops, SamplesAsTheHostDoes) {
  constexpr int width = 30011;
  constexpr int vocabulary = 30000;
  Rig rig(backend());
  const Value input = rig.graph.input(width, Rows::outputs);
  rig.graph.sample(input, vocabulary);
  rig.compile({12, 12});
  std::vector<TokenCount> seen;
  for (int32_t token = 0; token < vocabulary; token += 7) seen.push_back({token, token % 4, token % 5 == 0 ? 2.5F : 0});
  const std::vector<uint32_t> allowed((vocabulary + 31) / 32, 0x00100402U);
  const std::vector<uint32_t> nothing(allowed.size());
  Batch batch = with_all_outputs({.spans = std::vector<Span>(12, {.rows = 1})});
  batch.sampling = {{},
                    {.temperature = 1},
                    {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F},
                    {.temperature = 1.5F, .top_k = 3000},
                    {.temperature = 1, .top_p = 0.5F},
                    {.temperature = 2, .min_p = 0.3F},
                    {.repeat_penalty = 0.8F, .presence_penalty = 1, .frequency_penalty = -0.5F, .seen = seen},
                    {.temperature = 1, .top_k = 20, .presence_penalty = -2, .seen = seen, .allowed = allowed},
                    {.temperature = 1, .allowed = allowed, .alternatives = Sampling::max_alternatives},
                    {.alternatives = 3},
                    {.allowed = nothing},
                    {.temperature = 1}};
  for (int round = 0; round < 6; ++round) {
    batch.role = round % 3 == 2 ? Role::prefill : Role::decode;
    Floats logits = rig.normal(12 * width, 3);
    for (int row = 0; row < 12; ++row) logits[row * width + vocabulary] = 50;
    logits[29000] = logits[123] = 40;
    logits[11 * width + 20000] = NAN;
    for (Sampling& sampling : batch.sampling) sampling.seed = static_cast<uint64_t>(rig.below(1 << 30)) << 20U;
    rig.program().write(input, logits);
    rig.program().submit(batch);
    const std::span<const Sampled> sampled = rig.program().sampled();
    ASSERT_EQ(sampled.size(), 12U);
    EXPECT_EQ(sampled[0].token, 123);
    EXPECT_EQ(sampled[10].token, -1);
    EXPECT_EQ(sampled[11].token, -1);
    for (size_t row = 0; row < sampled.size(); ++row) {
      const Sampled expected = sample_token(std::span(logits).subspan(row * width, vocabulary), batch.sampling[row]);
      EXPECT_EQ(sampled[row].token, expected.token) << row;
      ASSERT_EQ(std::ssize(sampled[row].alternatives), batch.sampling[row].alternatives) << row;
      for (size_t rank = 0; rank < expected.alternatives.size(); ++rank) {
        EXPECT_NEAR(sampled[row].log_probability, expected.log_probability, 1e-4);
        EXPECT_EQ(sampled[row].alternatives[rank].token, expected.alternatives[rank].token);
        EXPECT_NEAR(sampled[row].alternatives[rank].log_probability, expected.alternatives[rank].log_probability, 1e-4);
      }
    }
  }
}

}  // namespace
}  // namespace silt::testing
