// The op suite: batch invariance. A row's result is bit-identical in any batch.
#include "backend/testing/suite.h"

namespace silt::testing {
namespace {

constexpr int vocabulary = 200;

enum class WithPocket : uint8_t { no, yes };

void build_model(Rig& rig, Type type, WithPocket with_pocket = WithPocket::no) {
  Graph& graph = rig.graph;
  const Value embedded = graph.embed(rig.matrix(type, vocabulary, 256, Use::gather));
  const Norm norm = rig.norm(256);
  Value x = rig.hybrid_layers(embedded, type);
  if (with_pocket == WithPocket::yes) x = graph.pocket({embedded, norm, x, 40});
  graph.result(graph.linear(graph.rms_norm(graph.select(x), norm), rig.matrix(type, vocabulary, 256)));
  rig.compile({130, 130});
}

// Runs a batch with the given tokens at its end, and returns their logits.
Floats last_logits(Rig& rig, Role role, std::vector<Span> spans, const std::vector<int32_t>& tokens,
                   int decode_spans = 0) {
  Batch batch = with_all_outputs({.role = role, .spans = std::move(spans), .decode_spans = decode_spans});
  batch.tokens.assign(batch.outputs.size() - tokens.size(), 3);
  batch.tokens.insert(batch.tokens.end(), tokens.begin(), tokens.end());
  rig.run(batch);
  return {rig.records.back().end() - std::ssize(tokens) * vocabulary, rig.records.back().end()};
}

Rig::Sequence& prefilled(Rig& rig, const std::vector<int32_t>& prompt) {
  auto& sequence = rig.sequence();
  last_logits(rig, Role::prefill, {rig.extend(sequence, static_cast<int>(prompt.size()))}, prompt);
  return sequence;
}

TEST_P(Ops, DecodeGivesTheSameBitsAloneAmongOthersAndInOneSpan) {
  for (const Type type : {Type::q4_k, Type::q6_k, Type::bf16}) {
    Rig rig(backend());
    build_model(rig, type);
    const auto prompt = rig.tokens(126, vocabulary);
    const auto reply = rig.tokens(4, vocabulary);
    auto& alone = prefilled(rig, prompt);
    auto& crowded = prefilled(rig, prompt);
    std::vector<Rig::Sequence*> others;
    while (others.size() < 31) others.push_back(&prefilled(rig, rig.tokens(1 + rig.below(5), vocabulary)));

    Floats stepped;
    for (size_t step = 0; step < reply.size(); ++step) {
      std::vector<Span> spans(others.size() >> step);
      for (size_t other = 0; other < spans.size(); ++other) spans[other] = rig.extend(*others[other], 1);
      spans.push_back(rig.extend(crowded, 1));
      const Floats logits = last_logits(rig, Role::decode, {rig.extend(alone, 1)}, {reply[step]});
      EXPECT_TRUE(logits == last_logits(rig, Role::decode, spans, {reply[step]})) << info(type).name << " " << step;
      stepped.insert(stepped.end(), logits.begin(), logits.end());
    }
    EXPECT_TRUE(stepped == last_logits(rig, Role::decode, {rig.extend(prefilled(rig, prompt), 4)}, reply))
        << info(type).name;
  }
}

TEST_P(Ops, DecodeContinuesFromARollbackStateAsIfTheLaterRowsHadNeverRun) {
  if (!backend().traits().supports_rollback) GTEST_SKIP() << "this backend has no rollback";
  Rig rig(backend());
  build_model(rig, Type::q4_k);
  const auto prompt = rig.tokens(61, vocabulary);
  const auto drafted = rig.tokens(6, vocabulary);
  const auto next_logits = [&](Rig::Sequence& sequence) {
    return last_logits(rig, Role::decode, {rig.extend(sequence, 2)}, {7, 8});
  };
  const auto plain = [&](int rows) {
    auto& sequence = prefilled(rig, prompt);
    last_logits(rig, Role::decode, {rig.extend(sequence, rows)}, {drafted.begin(), drafted.begin() + rows});
    return next_logits(sequence);
  };
  const Floats after_all = plain(6);
  for (const int kept : {1, 2, 5}) {
    auto& sequence = prefilled(rig, prompt);
    Span span = rig.extend(sequence, 6);
    span.rollback_state = rig.allocate(StateKind::recurrent);
    span.rollback_rows = kept;
    last_logits(rig, Role::decode, {rig.extend(rig.sequence(), 1), span}, drafted);
    EXPECT_TRUE(next_logits(sequence) == after_all) << kept;
    sequence.recurrent = span.rollback_state;
    sequence.length = span.position + kept;
    EXPECT_TRUE(next_logits(sequence) == plain(kept)) << kept;
  }
}

TEST_P(Ops, PrefillGivesTheSameBitsInAnyBatch) {
  const auto interleaving = backend().interleaving({});
  if (backend().name() == "cuda" && !interleaving) GTEST_SKIP() << "this GPU chooses prefill's kernels by the batch";
  const int first = interleaving.value_or(Interleaving{}).granularity;
  for (const Type type : {Type::q4_k, Type::bf16}) {
    Rig rig(backend());
    build_model(rig, type);
    const auto prompt = rig.tokens(70, vocabulary);
    const Floats alone = last_logits(rig, Role::prefill, {rig.extend(rig.sequence(), 70)}, prompt);
    auto& cut = prefilled(rig, {prompt.begin(), prompt.begin() + first});
    const Floats rest = last_logits(rig, Role::prefill, {rig.extend(rig.sequence(), 33), rig.extend(cut, 70 - first)},
                                    {prompt.begin() + first, prompt.end()});
    EXPECT_TRUE(std::equal(rest.begin(), rest.end(), alone.begin() + ptrdiff_t{first} * vocabulary)) << info(type).name;
  }
}

TEST_P(Ops, PromptsAndRepliesInOneBatchGetTheBitsThatTheyWouldAlone) {
  if (!backend().interleaving({})) GTEST_SKIP() << "this backend does not mix them";
  Rig rig(backend());
  build_model(rig, Type::q4_k);
  const auto history = rig.tokens(62, vocabulary);
  const auto reply = rig.tokens(3, vocabulary);
  const auto prompt = rig.tokens(100, vocabulary);
  Rig::Sequence* apart[] = {&prefilled(rig, history), &rig.sequence()};
  Rig::Sequence* mixed[] = {&prefilled(rig, history), &rig.sequence()};
  Floats expected = last_logits(rig, Role::decode, {rig.extend(*apart[0], 3)}, reply);
  const Floats of_prompt = last_logits(rig, Role::prefill, {rig.extend(*apart[1], 100)}, prompt);
  expected.insert(expected.end(), of_prompt.begin(), of_prompt.end());
  std::vector<int32_t> both = reply;
  both.insert(both.end(), prompt.begin(), prompt.end());
  const std::vector spans{rig.extend(rig.sequence(), 1), rig.extend(*mixed[0], 3), rig.extend(*mixed[1], 100)};
  EXPECT_TRUE(last_logits(rig, Role::prefill, spans, both, 2) == expected);
  const auto next_logits = [&](Rig::Sequence* const* two) {
    return last_logits(rig, Role::decode, {rig.extend(*two[0], 1), rig.extend(*two[1], 1)}, {7, 8});
  };
  EXPECT_TRUE(next_logits(mixed) == next_logits(apart));
}

TEST_P(Ops, ARowThatSeesNoNeuronsGetsTheBaseModelsBits) {
  for (const auto& [role, rows] : {std::pair{Role::decode, 1}, std::pair{Role::prefill, 20}}) {
    Rig base(backend());
    Rig taught(backend());
    build_model(base, Type::q4_k);
    build_model(taught, Type::q4_k, WithPocket::yes);
    const std::vector<int32_t> tokens(static_cast<size_t>(rows), 9);
    const auto logits = [&](Rig& rig, NeuronRange first, NeuronRange second) {
      std::vector<Span> spans{rig.extend(rig.sequence(), rows), rig.extend(rig.sequence(), rows)};
      spans[0].pocket = {first};
      spans[1].pocket = {second};
      return last_logits(rig, role, spans, tokens);
    };
    const NeuronRange all{taught.neurons(40, 256), 0, 40};
    const Floats untaught = logits(base, {}, {});
    EXPECT_TRUE(logits(taught, all, {}) == untaught);
    EXPECT_FALSE(logits(taught, {}, all) == untaught);
  }
}

}  // namespace
}  // namespace silt::testing
