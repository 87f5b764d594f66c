#include "learn/train/selector.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "learn/common/recipe.h"
#include "learn/train/marker.h"
#include "learn/train/opening_rows.h"
#include "learn/train/plateau.h"

namespace silt {
namespace {

constexpr int probes = 6;  // questions on which a marker's effect is measured
// Of the residual. The layers between act on a short marker, and leave a long one as it is.
constexpr std::array probe_lengths{0.3F, 3.F};
constexpr int probe_rows = 4 * probes;  // of one group
constexpr float slope_width = 0.01F;    // of the gate, between shut and the plateau
constexpr float sharpness = 6'000;
constexpr float tilt = 1.F / 32;
constexpr float shut_margin = 0.004F;  // times the sharpness, it leaves nothing of SiLU's tail
constexpr float opening_margin = 0.03F;
constexpr float veto_weight = 0.8F;
constexpr float highest_threshold = 0.3F;  // a marker scores 0.5 at most

std::vector<Continuation> probe_texts(const ModelRunner& runner, const Group& group) {
  std::vector<Continuation> texts;
  for (size_t at = 0; at < probes; ++at) {
    const Fact& fact = group.facts[at % group.facts.size()];
    Asked asked = tokenize_question(runner, fact.questions[at % fact.questions.size()], fact.subject,
                                    runner.plain_context().closing.tokens);
    asked.tokens.resize(asked.trigger + 1);
    texts.push_back({&runner.plain_context().opening.state, asked.tokens, {asked.trigger}});
  }
  return texts;
}

// How far above 0 the gate can come on rows without a marker.
float noise_ceiling(const HostTensor& rows, std::span<const float> gate, float deviations) {
  const std::vector<float> scores = dot_each(rows, gate);
  const auto [mean, deviation] = mean_and_deviation(scores);
  return std::max(mean + deviations * deviation, std::ranges::max(scores) + deviation);
}

// What a marker's code or tally does to the selectors' input, for a short marker and for a long one. Both are scaled to
// a code as long as the whole residual.
using Effect = std::array<std::vector<float>, probe_lengths.size()>;

std::vector<float> sum_of(const Effect& effect) {
  std::vector<float> sum = effect.front();
  add_scaled(sum, 1, effect.back());
  return sum;
}

// Matched filters in the whitened space read the code and the tally, each blind to the other.
std::vector<float> gate_of(const Background& background, const Effect& code, const Effect& tally) {
  const auto filter = [&](const Effect& wanted, const Effect& other) {
    std::vector<float> weights = dot_each(background.selector_whitening, sum_of(wanted));
    set_score(weights, other.back(), 0, dot_each(background.selector_whitening, other.back()));
    return scaled(weights, 1 / dot(weights, wanted.back()));
  };
  const std::vector<float> own = filter(code, tally);
  const std::vector<float> all = filter(tally, code);
  std::vector<float> veto = background.selector_veto;
  add_scaled(veto, -dot(veto, code.back()), own);
  add_scaled(veto, -dot(veto, tally.back()), all);

  // In a narrow model, the noise of the two filters leaves room for less inhibition, and then other groups' markers may
  // decide the threshold.
  const BackgroundRows& unmarked = background.layers[value_slot];
  for (const float inhibition : {recipe::inhibition, recipe::inhibition / 2, recipe::inhibition / 5, 0.F}) {
    std::vector<float> gate = scaled(own, 1 + inhibition);
    add_scaled(gate, -inhibition, all);
    add_scaled(gate, -veto_weight, veto);
    const float noise = std::max(noise_ceiling(unmarked.turn_ends, gate, recipe::selector_margin),
                                 noise_ceiling(unmarked.words, gate, 0));
    if (noise > highest_threshold && inhibition > 0) continue;
    const float crosstalk = noise_ceiling(background.marked, gate, recipe::crosstalk_margin);
    add_scaled(gate, -shut_margin - std::max(noise, crosstalk), background.selector_bias);
    keep_shut(gate, unmarked.openings, background.selector_whitening, opening_margin);
    return gate;
  }
  return {};
}

}  // namespace

std::vector<Selector> fit_selectors(ModelRunner& runner, const Background& background, std::span<const Group> groups) {
  const int width = runner.width();
  std::vector<size_t> selected;
  std::vector<Continuation> plain;
  for (size_t at = 0; at < groups.size(); ++at) {
    if (trigger_of(groups[at]) != Trigger::turn_end) continue;
    selected.push_back(at);
    std::ranges::move(probe_texts(runner, groups[at]), std::back_inserter(plain));
  }
  const Matrix shares = runner.look(router_slot, plain).shares;

  // Central differences, through the layers between and whatever norms and gates they have.
  std::vector<Selector> selectors(groups.size());
  std::vector<Continuation> marked;
  for (size_t at = 0; at < selected.size(); ++at) {
    std::vector<float> own_shares(probes);
    for (int probe = 0; probe < probes; ++probe) own_shares[probe] = root_mean_square(shares.row(at * probes + probe));
    const float unit = background.residual_length / std::max(median(own_shares), min_share);
    const uint64_t seed = group_seed(groups[selected[at]].facts);
    selectors[selected[at]].marker = scaled(marker_direction(seed, background.neutral), unit);
    for (int probe = 0; probe < probes; ++probe) {
      const float length = probe_lengths[probe % probe_lengths.size()] * unit;
      for (const auto [code, tally] : {std::pair{1.F, 1.F}, {-1.F, 1.F}, {1.F, -1.F}, {-1.F, -1.F}}) {
        std::vector<float> mark = scaled(marker_code(seed, width), code * length);
        add_scaled(mark, tally * recipe::tally_share * length, tally_direction(width));
        add_scaled(mark, recipe::neutral_share * length, background.neutral);
        Continuation& text = marked.emplace_back(plain[at * probes + probe]);
        text.marks = {{text.wanted.front(), std::move(mark)}};
      }
    }
  }
  const Matrix rows = runner.look(value_slot, marked).inputs;
  runner.in_parallel(static_cast<int>(selected.size()), [&](int at) {
    Effect code{std::vector<float>(width), std::vector<float>(width)};
    Effect tally = code;
    for (int row = 0; row < probe_rows; ++row) {
      const size_t kind = row / 4 % probe_lengths.size();
      const float whole = std::hypot(1 + recipe::neutral_share * probe_lengths[kind],
                                     probe_lengths[kind] * std::hypot(1.F, recipe::tally_share));
      const float weight = whole / probe_lengths[kind] * probe_lengths.size() / probe_rows;
      const std::span<const float> seen = rows.row(at * probe_rows + row);
      add_scaled(code[kind], row % 2 == 0 ? weight : -weight, seen);
      add_scaled(tally[kind], row % 4 < 2 ? weight : -weight, seen);
    }
    selectors[selected[at]].gate = gate_of(background, code, tally);
  });
  return selectors;
}

NeuronRows selector_neurons(const Background& background, const Selector& selector) {
  return plateau(selector.gate, background.selector_bias, slope_width, sharpness, tilt);
}

}  // namespace silt
