#include "learn/train/selector.h"

#include <algorithm>
#include <cmath>

#include "learn/common/recipe.h"
#include "learn/train/marker.h"
#include "learn/train/plateau.h"

namespace silt {
namespace {

constexpr int probes = 6;              // questions on which a marker's effect is measured
constexpr float probe_length = 0.3F;   // of the residual
constexpr float slope_width = 0.015F;  // of the gate, between shut and the plateau
constexpr float sharpness = 2'000;
constexpr float shut_margin = 0.008F;  // times the sharpness, it leaves nothing of SiLU's tail
constexpr float veto_weight = 0.8F;
constexpr float highest_threshold = 0.3F;  // a marker scores 0.8 at most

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

// Matched filters in the whitened space read the code and the tally, each blind to the other.
std::vector<float> gate_of(const Background& background, std::span<const float> code_effect,
                           std::span<const float> tally_effect) {
  const auto filter = [&](std::span<const float> wanted, std::span<const float> other) {
    std::vector<float> weights = dot_each(background.selector_whitening, wanted);
    const std::vector<float> across = dot_each(background.selector_whitening, other);
    add_scaled(weights, -dot(weights, other) / dot(across, other), across);
    const float whole = std::hypot(1.F, probe_length * std::hypot(1.F, recipe::tally_share));  // after the norm
    return scaled(weights, probe_length / whole / dot(weights, wanted));
  };
  const std::vector<float> own = filter(code_effect, tally_effect);
  const std::vector<float> all = filter(tally_effect, code_effect);
  std::vector<float> veto = background.selector_veto;
  add_scaled(veto, -dot(veto, code_effect) / dot(own, code_effect), own);

  // In a narrow model, the noise of the two filters leaves room for less inhibition.
  for (const float inhibition : {recipe::inhibition, recipe::inhibition / 3, 0.F}) {
    std::vector<float> gate = scaled(own, 1 + inhibition);
    add_scaled(gate, -inhibition, all);
    add_scaled(gate, -veto_weight, veto);
    const BackgroundRows& unmarked = background.layers[value_slot];
    const float threshold = shut_margin + std::max(noise_ceiling(unmarked.turn_ends, gate, recipe::selector_margin),
                                                   noise_ceiling(unmarked.words, gate, 0));
    if (threshold > highest_threshold && inhibition > 0) continue;
    add_scaled(gate, -threshold, background.selector_bias);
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
    selectors[selected[at]].marker = scaled(marker_direction(seed, width), unit);
    for (const Continuation& probe : std::span(plain).subspan(at * probes, probes)) {
      for (const auto [code, tally] : {std::pair{1.F, 1.F}, {-1.F, 1.F}, {1.F, -1.F}, {-1.F, -1.F}}) {
        std::vector<float> mark = scaled(marker_code(seed, width), code * probe_length * unit);
        add_scaled(mark, tally * recipe::tally_share * probe_length * unit, tally_direction(width));
        marked.emplace_back(probe).marks = {{probe.wanted.front(), std::move(mark)}};
      }
    }
  }
  const Matrix rows = runner.look(value_slot, marked).inputs;
  runner.in_parallel(static_cast<int>(selected.size()), [&](int at) {
    std::vector<float> code_effect(width);
    std::vector<float> tally_effect(width);
    for (int row = 0; row < 4 * probes; ++row) {
      const std::span<const float> seen = rows.row(at * 4 * probes + row);
      add_scaled(code_effect, (row % 2 == 0 ? 1.F : -1.F) / (4 * probes), seen);
      add_scaled(tally_effect, (row % 4 < 2 ? 1.F : -1.F) / (4 * probes), seen);
    }
    selectors[selected[at]].gate = gate_of(background, code_effect, tally_effect);
  });
  return selectors;
}

NeuronRows selector_neurons(const Background& background, const Selector& selector) {
  return plateau(selector.gate, background.selector_bias, slope_width, sharpness);
}

}  // namespace silt
