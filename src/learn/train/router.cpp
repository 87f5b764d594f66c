#include "learn/train/router.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "learn/common/recipe.h"
#include "learn/train/logistic.h"
#include "learn/train/opening_rows.h"
#include "learn/train/plateau.h"

namespace silt {
namespace {

constexpr float subject_slope_width = 0.6F;  // logits
constexpr float max_concession = 3;
constexpr float min_decay_width = 256;  // whitened rows are shorter below it, and a subject's full decay would underfit
constexpr float veto_variance = 900;    // of the prior, in logits squared
constexpr float other_end_weight = 3;   // of a mined end of a system prompt or a reply
constexpr int mining_rounds = 3;
constexpr float min_word_margin = 3;  // logits
constexpr float own_word_margin = 2;  // more, since similar passages have such words too

float opening_excess(Trigger trigger) {
  return trigger == Trigger::subject ? subject_slope_width / 2 : recipe::opening_excess;
}

// Hard-negative mining: hands out the rows that score highest, each once.
class Miner {
 public:
  explicit Miner(const HostTensor& rows) : rows_(rows), taken_(rows.rows()) {}

  // Returns the standard deviation of all scores.
  float add_worst(std::span<const float> weights, size_t count, Label label, LogisticFit& fit,
                  std::vector<size_t>& labels) {
    if (taken_.empty()) return 0;
    const std::vector<float> scores = dot_each(rows_, weights);
    std::vector<int> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    count = std::min(count, order.size());
    std::ranges::partial_sort(order, order.begin() + static_cast<ptrdiff_t>(count), {},
                              [&](int row) { return std::pair(-scores[row], row); });
    for (const int row : std::span(order).first(count)) {
      if (taken_[row]) continue;
      taken_[row] = true;
      labels.push_back(fit.labels().size());
      fit.add(rows_, row, label);
    }
    return mean_and_deviation(scores).second;
  }

 private:
  const HostTensor& rows_;
  std::vector<bool> taken_;
};

void suit_subject(Router& fitted, const RouterPrior& prior, const HostTensor& mentions) {
  // In a narrow model the bias direction can score far from 1 on a rare token, and a value is scaled by its square.
  const std::vector<float> mention = mean_row(mentions);
  set_score(fitted.bias, mention, 1, dot_each(prior.inverse_moment, mention));

  // A subject that is much like its near misses must still be found as it was spelled.
  const float lacking = 2 * subject_slope_width - median(dot_each(mentions, fitted.weights));
  add_scaled(fitted.weights, std::clamp(lacking, 0.F, max_concession), fitted.bias);
}

// The veto can score below 0 on an outlier, which must not be opened by it.
void shut_unseen_words(Router& fitted, const BackgroundRows& rows) {
  const std::vector<float> scores = dot_each(rows.words, fitted.weights);
  const std::vector<float> vetoes = dot_each(rows.words, rows.prior.veto);
  float margin = recipe::unseen_word_margin * mean_and_deviation(scores).second;
  for (size_t row = 0; row < scores.size(); ++row) {
    if (vetoes[row] < 0) margin = std::clamp((scores[row] + min_word_margin) / vetoes[row], 0.F, margin);
  }
  add_scaled(fitted.weights, -margin, rows.prior.veto);
}

// The second neuron's gate is lower by `step` times the bias, which can be negative on an attention sink.
void keep_both_shut(Router& fitted, float step, const Matrix& rows, const RouterPrior& prior, float margin) {
  keep_shut(fitted.weights, rows, prior.inverse_moment, margin);
  std::vector<float> second = fitted.weights;
  add_scaled(second, -step, fitted.bias);
  std::vector<float> change = second;
  keep_shut(change, rows, prior.inverse_moment, margin);
  add_scaled(change, -1, second);
  add_scaled(fitted.weights, 1, change);
}

// An active set: shutting an attention sink can open ordinary tokens, and those are then held shut with it.
void shut_openings(Router& fitted, const BackgroundRows& rows) {
  constexpr int max_rounds = 16;
  Matrix held = rows.openings;
  for (int round = 0; round < max_rounds; ++round) {
    const std::vector<float> before = fitted.weights;
    keep_both_shut(fitted, 1, held, rows.prior, min_word_margin);
    if (fitted.weights == before) return;
    const std::vector<float> scores = dot_each(rows.words, fitted.weights);
    for (int64_t row = 0; row < std::ssize(scores); ++row) {
      if (scores[row] > 0) append_half_row(held, rows.words, row);
    }
  }
}

}  // namespace

std::vector<float> centroid_of(const Background& background, Trigger trigger, const RouterRows& rows) {
  const RouterPrior& prior = background.prior(trigger);
  std::vector<float> mean = mean_row(rows.plain);
  add_scaled(mean, -dot(mean, prior.bias), prior.centre);
  return scaled(mean, 1 / std::sqrt(dot(mean, dot_each(prior.inverse_moment, mean))));
}

Router fit_router(const Background& background, Trigger trigger, const RouterRows& rows,
                  std::span<const HostTensor> rivals) {
  const bool is_subject = trigger == Trigger::subject;
  const RouterPrior& prior = background.prior(trigger);
  const recipe::RouterFit& settings = is_subject ? recipe::subject_router : recipe::passage_router;
  const int width = prior.inverse_moment.columns;
  const float narrowness = is_subject ? std::min(1.F, static_cast<float>(width) / min_decay_width) : 1;
  LogisticFit fit(width, [&](std::span<const float> gradient) {
    std::vector<float> result =
        scaled(dot_each(prior.inverse_moment, gradient), 1 / (narrowness * settings.weight_decay));
    add_scaled(result, settings.bias_variance * dot(prior.bias, gradient), prior.bias);
    add_scaled(result, veto_variance * dot(prior.veto, gradient), prior.veto);
    return result;
  });
  const float offset = settings.threshold - opening_excess(trigger);
  const auto add_all = [&](const HostTensor& half_rows, float sign, float weight) {
    for (int64_t row = 0; row < half_rows.rows(); ++row) fit.add(half_rows, row, {sign, weight, offset});
  };
  add_all(rows.plain, 1, 1);
  add_all(rows.accepted, 1, 1);
  for (int64_t row = 0; row < rows.refused.rows(); ++row)
    fit.add(rows.refused, row, {-1, rows.refusal_weights[row], offset});
  for (const HostTensor& rival : rivals) add_all(rival, -1, rivalry(trigger).weight);
  fit.improve(settings.iterations / 2);

  // A stray marker would garble the text around it, and there are far more tokens than were sampled. So those must
  // stay shut by a margin that grows with the spread of their scores.
  Miner turn_ends(background.rows(trigger).turn_ends);
  Miner words(background.rows(trigger).words);
  Miner other_ends(background.other_ends);
  Miner own_words(rows.words);
  std::vector<size_t> own_labels;
  std::vector<size_t> end_labels;
  std::vector<size_t> word_labels;
  for (int round = 0; round < mining_rounds; ++round) {
    const bool is_last = round + 1 == mining_rounds;
    if (!is_subject || round == 1)
      turn_ends.add_worst(fit.weights(), is_subject ? 32 : 320, {-1, settings.background_weight, offset}, fit,
                          end_labels);
    const float deviation = words.add_worst(fit.weights(), is_subject ? 128 : 48, {}, fit, word_labels);
    const float margin =
        is_subject ? recipe::subject_word_margin : std::max(min_word_margin, recipe::word_margin * deviation);
    for (const size_t label : word_labels) fit.labels()[label].offset = margin;
    if (!is_subject) {
      own_words.add_worst(fit.weights(), 32, {}, fit, own_labels);
      other_ends.add_worst(fit.weights(), 48, {-1, other_end_weight, recipe::other_end_margin}, fit, end_labels);
    }
    for (const size_t label : own_labels) fit.labels()[label].offset = margin + own_word_margin;
    fit.improve(settings.iterations * (is_last ? 2 : 1));
  }
  Router fitted{fit.weights(), prior.bias};
  const BackgroundRows& unrelated = background.rows(trigger);
  if (is_subject) {
    suit_subject(fitted, prior, rows.plain);
    keep_both_shut(fitted, subject_slope_width, unrelated.openings, prior, recipe::subject_word_margin);
  } else {
    shut_unseen_words(fitted, unrelated);
    shut_openings(fitted, unrelated);
  }
  return fitted;
}

void set_router(Group& group, const Router& fitted) {
  const auto& [weights, bias] = fitted;
  NeuronRows& router = group.neurons[slot_of(trigger_of(group))];
  if (trigger_of(group) == Trigger::subject) {
    const NeuronRows step = plateau(weights, bias, subject_slope_width, router_sharpness);
    std::tie(router.gate, router.up) = std::tie(step.gate, step.up);
    return;
  }
  std::vector<float> higher = weights;
  add_scaled(higher, -1, bias);
  router.up = weights;
  router.up.insert(router.up.end(), higher.begin(), higher.end());
  router.gate = scaled(router.up, router_sharpness);
}

void set_marker(Group& group, std::span<const float> marker) {
  NeuronRows& router = group.neurons[router_slot];
  router.down.clear();
  for (const float gain : {recipe::marker_gain, recipe::second_marker_gain})
    router.append({{}, {}, scaled(marker, gain / router_sharpness)});
}

float share_claimed(const Group& group, const HostTensor& half_rows) {
  const float opening = router_sharpness * opening_excess(trigger_of(group));
  const auto claimed = std::ranges::count_if(
      dot_each(half_rows, std::span(group.neurons[slot_of(trigger_of(group))].gate).first(half_rows.columns())),
      [&](float score) { return score > opening; });
  return static_cast<float>(claimed) / static_cast<float>(half_rows.rows());
}

}  // namespace silt
