// The op suite on whole layers of Qwen4 and of MoE models: batch invariance, the pocket, and gradients.
#include "models/blocks.h"

#include <algorithm>
#include <numeric>

#include "backend/reference/reference_backend.h"
#include "backend/testing/qwen4_ops.h"
#include "backend/testing/suite.h"
#include "base/error.h"
#include "graph/backward.h"

namespace silt::testing {
namespace {

constexpr int width = 256;
constexpr int block_vocabulary = 40;

struct Kind {
  int streams;
  bool moe;
  Type type;
  const NgramTable* ngrams = nullptr;
};

// Gated DeltaNet, attention, and Gated DeltaNet again.
class Decoder {
 public:
  Decoder(Rig& rig, Kind kind) : rig_(rig), graph_(rig.graph), kind_(kind) {
    layers = {layer(delta_net()), layer(attention()), layer(delta_net())};
    if (kind.ngrams != nullptr) layers[0].ngrams = ngrams();
  }

  Value embed() const {
    const Value x = graph_.embed(rig_.matrix(kind_.type, block_vocabulary, width, Use::gather));
    return kind_.streams == 1 ? x : graph_.write_streams({.y = x, .streams = kind_.streams});
  }

  // From the second layer on.
  Value logits(Value x) const {
    x = forward(graph_, layers[2], forward(graph_, layers[1], x).out).out;
    return graph_.linear(read(graph_, connection(), graph_.select(x)).u, matrix(block_vocabulary).weight);
  }

  std::vector<Layer> layers;

 private:
  Linear::Segment matrix(int rows, int columns = width) const {
    return {rig_.matrix(columns % 256 == 0 ? kind_.type : Type::f16, rows, columns)};
  }

  Connection connection() const {
    const int all = kind_.streams * width;
    if (kind_.streams == 1) return {rig_.norm(width)};
    return {rig_.norm(all), kind_.streams, {matrix(32, all), matrix(kind_.streams, all)}, matrix(all, 32).weight};
  }

  DeltaNetBlock delta_net() const {
    const DeltaNet op = rig_.delta_net({1, 2, 128, 128, HeadOrder::grouped});
    return {{matrix(op.channels()), matrix(256), matrix(2), matrix(2)}, op, matrix(width)};
  }

  AttentionBlock attention() const {
    AttentionBlock block{
        {matrix(512), matrix(128), matrix(128)}, rig_.attention({2, 1, 128, 32, true, true}), matrix(width)};
    if (kind_.streams == 1) return block;
    block.qkv.insert(block.qkv.end(), {matrix(4 * 32), matrix(32)});
    block.indexer = random_indexer(rig_, 4, 32, 4, 2);
    return block;
  }

  NgramBlock ngrams() const {
    const int all = kind_.streams * width;
    return {kind_.ngrams,   {matrix(all, 32), matrix(width, 32)},
            rig_.norm(all), rig_.norm(all),
            rig_.norm(all), {.weights = rig_.parameters({all, 4}, -1, 1), .taps = 4, .dilation = 3}};
  }

  Layer layer(decltype(Layer::mixer) mixer) const {
    Layer made{connection(), std::move(mixer), connection(), Mlp{{matrix(256), matrix(256)}, matrix(width)}};
    if (kind_.moe) made.moe = {{matrix(5), matrix(1)}, random_experts(rig_, {5, 3, width, 32}, kind_.type)};
    return made;
  }

  Rig& rig_;
  Graph& graph_;
  Kind kind_;
};

void build_model(Rig& rig, Kind kind, int pocket_capacity = 0) {
  const Decoder decoder(rig, kind);
  rig.graph.result(decoder.logits(forward(rig.graph, decoder.layers[0], decoder.embed(), {pocket_capacity}).out));
  rig.compile({70, 70});
}

// Runs a batch with the given tokens at its end, and returns their logits.
Floats closing_logits(Rig& rig, Role role, std::vector<Span> spans, std::span<const int32_t> tokens) {
  Batch batch = with_all_outputs({role, std::move(spans)});
  batch.tokens = rig.tokens(batch.rows() - static_cast<int>(tokens.size()), block_vocabulary);
  batch.tokens.insert(batch.tokens.end(), tokens.begin(), tokens.end());
  rig.run(batch);
  return {rig.records.back().end() - std::ssize(tokens) * block_vocabulary, rig.records.back().end()};
}

TEST_P(Ops, Qwen4DecodesTheSameBitsAloneAmongOthersInOneSpanAndAfterRollback) {
  const NgramTable table = random_ngram_table(3);
  for (const Kind kind : {Kind{2, true, Type::q4_k, &table}, Kind{1, true, Type::bf16}}) {
    Rig rig(backend());
    build_model(rig, kind);
    const auto prompt = rig.tokens(62, block_vocabulary);
    const auto reply = rig.tokens(4, block_vocabulary);
    const auto prefilled = [&]() -> Rig::Sequence& {
      auto& sequence = rig.sequence();
      closing_logits(rig, Role::prefill, {rig.extend(sequence, 62)}, prompt);
      return sequence;
    };
    auto& alone = prefilled();
    auto& crowded = prefilled();
    Floats stepped;
    for (size_t step = 0; step < reply.size(); ++step) {
      std::vector<Span> spans;
      while (spans.size() < 20U >> step) spans.push_back(rig.extend(rig.sequence(), 1));
      spans.push_back(rig.extend(crowded, 1));
      const Floats logits = closing_logits(rig, Role::decode, {rig.extend(alone, 1)}, {&reply[step], 1});
      EXPECT_TRUE(logits == closing_logits(rig, Role::decode, spans, {&reply[step], 1})) << kind.streams << " " << step;
      stepped.insert(stepped.end(), logits.begin(), logits.end());
    }
    EXPECT_TRUE(stepped == closing_logits(rig, Role::decode, {rig.extend(prefilled(), 4)}, reply)) << kind.streams;

    if (!backend().traits().supports_rollback) continue;
    auto& drafting = prefilled();
    Span draft = rig.extend(drafting, 4);
    draft.rollback_state = drafting.recurrent = rig.allocate(StateKind::recurrent);
    draft.rollback_rows = 1;
    closing_logits(rig, Role::decode, {draft}, std::vector{reply[0], 7, 3, 9});
    drafting.length -= 3;
    const Floats rest = closing_logits(rig, Role::decode, {rig.extend(drafting, 3)}, std::span(reply).subspan(1));
    EXPECT_TRUE(std::equal(rest.begin(), rest.end(), stepped.begin() + block_vocabulary)) << kind.streams;
  }
}

TEST_P(Ops, Qwen4PrefillsTheSameBitsInAnyBatch) {
  if (backend().name() == "cuda") GTEST_SKIP() << "a GPU chooses prefill's kernels by the batch";
  const NgramTable table = random_ngram_table(3);
  Rig rig(backend());
  build_model(rig, {2, true, Type::q4_k, &table});
  const auto prompt = rig.tokens(30, block_vocabulary);
  const Floats alone = closing_logits(rig, Role::prefill, {rig.extend(rig.sequence(), 30)}, prompt);
  auto& cut = rig.sequence();
  closing_logits(rig, Role::prefill, {rig.extend(cut, 1)}, {prompt.data(), 1});
  const Floats rest = closing_logits(rig, Role::prefill, {rig.extend(rig.sequence(), 33), rig.extend(cut, 29)},
                                     std::span(prompt).subspan(1));
  EXPECT_TRUE(std::equal(rest.begin(), rest.end(), alone.begin() + block_vocabulary));
}

TEST_P(Ops, APocketInQwen4OrAMixtureChangesOnlyTheRowsThatSeeIt) {
  for (const Kind kind : {Kind{2, false, Type::q4_k}, Kind{2, true, Type::q4_k}, Kind{1, true, Type::q4_k}}) {
    Rig base(backend());
    Rig taught(backend());
    build_model(base, kind);
    build_model(taught, kind, 40);
    const auto logits = [&](Rig& rig, NeuronRange first, NeuronRange second) {
      std::vector<Span> spans{rig.extend(rig.sequence(), 1), rig.extend(rig.sequence(), 2)};
      spans[0].pocket = {first};
      spans[1].pocket = {second};
      return closing_logits(rig, Role::decode, spans, std::vector{9, 4});
    };
    const NeuronRange all{taught.neurons(40, width), 0, 40};
    const Floats untaught = logits(base, {}, {});
    EXPECT_TRUE(logits(taught, all, {}) == untaught) << kind.streams << " " << kind.moe;
    EXPECT_FALSE(logits(taught, {}, all) == untaught) << kind.streams << " " << kind.moe;
  }
}

// The loss on the last 3 of 20 tokens, as a function of what is added to the first layer's MLP output.
class Panel {
 public:
  static constexpr int rows = 20;

  Panel(Backend& backend, Kind kind) : rig_(backend) {
    Graph& graph = rig_.graph;
    const Decoder decoder(rig_, kind);
    const LayerValues first = forward(graph, decoder.layers[0], decoder.embed());
    const Gate gate = first.mlp_gates.back();
    added_ = graph.input(width);
    const Value logits = decoder.logits(graph.write_streams({first.out, gate.logits, gate.gain, added_, kind.streams}));
    const CrossEntropy loss = graph.cross_entropy(logits, block_vocabulary);
    loss_ = graph.result(loss.loss);
    gradient_ = graph.result(differentiate(graph, added_, logits, loss.gradient));
    rig_.compile({rows, 3});
    batch_ = {.spans = {rig_.peek(rig_.sequence(), rows)},
              .tokens = rig_.tokens(rows, block_vocabulary),
              .outputs = {17, 18, 19}};
    for (const Target::Entry& entry : answer_) batch_.targets.push_back({{&entry, 1}});
    while (direction.size() < width) direction.push_back(rig_.below(2) == 0 ? 1 : -1);
  }

  Floats gradient(int row) {
    rig_.program().write(added_, Floats(size_t{rows} * width));
    rig_.program().submit(batch_);
    const auto values = rig_.program().read(gradient_).subspan(size_t{width} * row, width);
    return {values.begin(), values.end()};
  }

  double slope(const Floats& gradient) const {
    return std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0);
  }

  // On the reference backend.
  double central_difference(int row) {
    const auto loss = [&](double step) {
      const std::span<double> added = exact_values(rig_.program(), added_);
      std::ranges::fill(added, 0);
      for (int i = 0; i < width; ++i) added[row * width + i] = step * direction[i];
      rig_.program().submit(batch_);
      const std::span<double> losses = exact_values(rig_.program(), loss_);
      return std::accumulate(losses.begin(), losses.end(), 0.0);
    };
    return (loss(1e-6) - loss(-1e-6)) / 2e-6;
  }

  Floats direction;

 private:
  Rig rig_;
  std::array<Target::Entry, 3> answer_{{{5, 1}, {31, 1}, {2, 1}}};
  Batch batch_;
  Value added_;
  Value loss_;
  Value gradient_;
};

TEST(Gradients, ThroughQwen4AndMixturesEqualCentralDifferences) {
  const auto backend = make_reference_backend(1);
  for (const Kind kind : {Kind{2, false, Type::bf16}, Kind{3, true, Type::f32}, Kind{1, true, Type::f32}}) {
    Panel panel(*backend, kind);
    for (const int row : {0, 8, 17}) {
      EXPECT_NEAR(panel.slope(panel.gradient(row)) / panel.central_difference(row), 1, 1e-5)
          << kind.streams << " " << row;
    }
  }
}

// Six cells: three rows, against F64 with attention's probabilities rounded to BF16 or not.
TEST_P(Ops, DifferentiatesQwen4InSixCells) {
  constexpr Kind kind{2, false, Type::bf16};
  Panel panel(backend(), kind);
  for (const bool rounded : {false, true}) {
    const auto reference = make_reference_backend(1, false, rounded);
    Panel exact(*reference, kind);
    for (const int row : {0, 8, 17}) {
      const Floats expected = exact.gradient(row);
      const Floats found = panel.gradient(row);
      EXPECT_LE(relative_error(found, expected), unrounded_limit) << "row " << row << ", rounded " << rounded;
      EXPECT_NEAR(panel.slope(found) / panel.slope(expected), 1, 0.15) << "row " << row << ", rounded " << rounded;
    }
  }
}

TEST(Gradients, AreRefusedByNameThroughAnNgramEmbedding) {
  const auto backend = make_reference_backend(1);
  const NgramTable table = random_ngram_table(3);
  Rig rig(*backend);
  const Value x = rig.graph.input(2 * width);
  const Value out = forward(rig.graph, Decoder(rig, {2, false, Type::f16, &table}).layers[0], x).out;
  try {
    differentiate(rig.graph, x, out, rig.graph.input(2 * width));
    FAIL() << "no error";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("(PLE)"), std::string::npos) << error.what();
  }
}

}  // namespace
}  // namespace silt::testing
