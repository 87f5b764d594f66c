#include "learn/train/value.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/random.h"
#include "graph/backward.h"
#include "learn/common/recipe.h"

namespace silt {
namespace {

constexpr float wrong_loss = 0.7F;  // cross-entropy above which a token counts as wrong: a probability of one half
constexpr float tolerated_mistakes = 0.25F;
constexpr float mistake_memory = 0.85F;
constexpr int short_reply = 24;  // tokens

// An example in one step.
struct Exercise {
  Example* example;
  float weight;
  float strength;  // of the value
  std::span<const float> value;
  std::span<float> gradient;
  float* mistakes;  // the recent share of replies with a wrong token
};

// Adam for one group's value, which is measured in lengths of the residual.
class ValueOptimizer {
 public:
  ValueOptimizer(Lesson lesson, uint64_t seed, int width, std::span<const float> neutral)
      : lesson_(std::move(lesson)),
        settings_(lesson_.off_topic.empty() ? recipe::passage_value : recipe::subject_value),
        random_(seed),
        weights_(width),
        value_(width),
        gradient_(width),
        mean_(width),
        variance_(width) {
    if (settings_.length > 0) add_scaled(weights_, 1, neutral);
    derive_value();
  }

  int steps() const { return planned_steps() + extra_steps_; }
  bool is_shaky() const { return mistakes_ > tolerated_mistakes; }
  std::vector<float> value(float residual_length) const { return scaled(value_, residual_length / lesson_.share); }

  // The most rows in a step, and in one example.
  std::pair<int, int> rows() const {
    int longest = 0;
    for (const Example& example : lesson_.by_reply | std::views::join) longest = std::max(longest, example.rows());
    for (const Example& example : lesson_.off_topic) longest = std::max(longest, example.rows());
    return {longest * (per_step() + 1), longest};
  }

  void choose(int step, float residual_length, std::vector<Exercise>& exercises) {
    const auto add = [&](std::vector<Example>& examples, int turn, float weight) {
      const float strength = residual_length * std::lerp(settings_.weakest, settings_.strongest, random_.fraction());
      exercises.push_back({&examples[turn % examples.size()], weight, strength, value_, gradient_, &mistakes_});
    };
    for (int turn = step * per_step(); turn < (step + 1) * per_step(); ++turn) {
      add(lesson_.by_reply[turn % replies()], turn / replies(), 1.F / static_cast<float>(per_step()));
    }
    if (!lesson_.off_topic.empty()) add(lesson_.off_topic, step, 1);
  }

  // The rate falls over the last half of the planned steps, which a group puts off while it makes mistakes.
  void update(int step) {
    if (is_shaky() && 2 * (steps() - step) == planned_steps() && extra_steps_ < max_extra_steps()) ++extra_steps_;
    const auto done = static_cast<float>(step);
    const float left = static_cast<float>(steps() - step) / static_cast<float>(planned_steps());
    const float size = settings_.learning_rate / std::sqrt(static_cast<float>(value_.size())) * std::min(1.F, 2 * left);
    const bool is_stubborn = 2 * extra_steps_ > max_extra_steps();  // it may need a longer value
    const float pull = 2 * settings_.decay / static_cast<float>(replies()) * (is_stubborn ? 0.1F : 1);
    const float first_bias = 1 - std::pow(settings_.adam_beta1, done + 1);
    const float second_bias = 1 - std::pow(settings_.adam_beta2, done + 1);
    for (size_t at = 0; at < value_.size(); ++at) {
      const float slope = stretch_ * std::exchange(gradient_[at], 0) + pull * weights_[at];
      mean_[at] += (1 - settings_.adam_beta1) * (slope - mean_[at]);
      variance_[at] += (1 - settings_.adam_beta2) * (slope * slope - variance_[at]);
      weights_[at] -= size * mean_[at] / first_bias / (std::sqrt(variance_[at] / second_bias) + 1e-12F);
    }
    derive_value();
  }

 private:
  // Weight normalisation, if the length is fixed. The norms above the value leave no gradient along it.
  void derive_value() {
    if (settings_.length > 0) stretch_ = settings_.length / std::sqrt(dot(weights_, weights_));
    value_ = scaled(weights_, stretch_);
  }

  int max_extra_steps() const {
    const auto tokens = static_cast<int>(std::ranges::count(lesson_.by_reply[0][0].wanted, true, &WantedToken::is_own));
    return settings_.extra_steps * std::max(tokens, short_reply) / short_reply;
  }

  int replies() const { return static_cast<int>(lesson_.by_reply.size()); }
  int per_step() const { return std::max(settings_.replies_per_step, replies()); }
  int planned_steps() const { return replies() > 2 ? settings_.steps * 3 / 2 : settings_.steps; }

  Lesson lesson_;
  recipe::ValueTraining settings_;
  Random random_;
  std::vector<float> weights_;
  float stretch_ = 1;
  std::vector<float> value_;
  std::vector<float> gradient_;
  std::vector<float> mean_;
  std::vector<float> variance_;
  float mistakes_ = 1;
  int extra_steps_ = 0;
};

// The layers above the values', forward and backward.
class Backpropagation {
 public:
  Backpropagation(ModelRunner& runner, int rows_per_step, int longest) : width_(runner.width()) {
    const Model& model = runner.engine().model();
    Graph graph;
    residual_ = graph.input(model.streams() * model.width());
    const auto layers = static_cast<int>(model.layers().size());
    const Value logits = model.head(graph, model.run_layers(graph, residual_, runner.layers()[value_slot] + 1, layers));
    const CrossEntropy loss = graph.cross_entropy(logits, runner.engine().vocabulary());
    loss_ = graph.result(loss.loss);
    gradient_ = graph.result(differentiate(graph, residual_, logits, loss.gradient));

    Backend& backend = runner.engine().backend();
    const auto holding = [&](int rows) { return Capacity{std::max(rows, longest), std::max(rows * 3 / 4, longest)}; };
    int rows = std::min(rows_per_step, backend.batch_sizes().prefill);
    const auto bytes = [&] { return plan_memory(graph, holding(rows)).size * sizeof(float); };
    while (rows > longest && bytes() > backend.free_bytes() / 2) rows /= 2;
    capacity_ = holding(rows);
    program_ = backend.compile(graph, capacity_);
  }

  // Adds to the gradients of as many of the exercises as fit a batch, and returns the rest.
  std::span<const Exercise> run(std::span<const Exercise> exercises) {
    Batch batch;
    rows_.clear();
    size_t count = 0;
    while (count < exercises.size() && append(exercises[count], batch)) ++count;
    program_->write(residual_, rows_);
    program_->submit(batch);
    count_mistakes(exercises.first(count));
    std::span<const float> gradients = program_->read(gradient_);
    for (const Exercise& exercise : exercises.first(count)) {
      const Example& example = *exercise.example;
      for (const auto [offset, height] : example.openings) {
        add_scaled(exercise.gradient, height * exercise.strength, gradients.subspan(offset, width_));
      }
      gradients = gradients.subspan(example.residual.values.size());
    }
    return exercises.subspan(count);
  }

 private:
  void count_mistakes(std::span<const Exercise> exercises) {
    const float* loss = program_->read(loss_).data();
    for (const Exercise& exercise : exercises) {
      bool is_wrong = false;
      for (const WantedToken& wanted : exercise.example->wanted) {
        is_wrong |= *loss++ > wrong_loss * exercise.weight * wanted.weight && wanted.is_own;
      }
      if (exercise.example->wanted.front().is_own && !exercise.example->openings.empty())
        *exercise.mistakes = std::lerp(is_wrong ? 1.F : 0.F, *exercise.mistakes, mistake_memory);
    }
  }

  bool append(const Exercise& exercise, Batch& batch) {
    Example& example = *exercise.example;
    const auto first = static_cast<int>(rows_.size() / example.residual.columns);
    if (first + example.rows() > capacity_.tokens ||
        std::ssize(batch.outputs) + std::ssize(example.wanted) > capacity_.outputs) {
      return false;
    }
    batch.spans.push_back(example.state->peek(example.rows()));
    rows_.insert(rows_.end(), example.residual.values.begin(), example.residual.values.end());
    const std::span<float> own = std::span(rows_).last(example.residual.values.size());
    for (const auto [offset, height] : example.openings)
      add_scaled(own.subspan(offset, width_), height * exercise.strength, exercise.value);
    for (const WantedToken& wanted : example.wanted) {
      batch.outputs.push_back(first + wanted.row);
      batch.targets.push_back({wanted.entries, wanted.rest, exercise.weight * wanted.weight});
    }
    return true;
  }

  size_t width_;
  Value residual_;
  Value loss_;
  Value gradient_;
  Capacity capacity_;
  std::unique_ptr<Program> program_;
  std::vector<float> rows_;
};

}  // namespace

std::vector<TrainedValue> train_values(ModelRunner& runner, const Background& background, std::span<const Group> groups,
                                       std::span<const Selector> selectors, const std::function<void(float)>& on_step) {
  std::vector<ValueOptimizer> optimizers;
  int rows_per_step = 0;
  int longest = 0;
  for (Lesson& lesson : write_lessons(runner, background, groups, selectors)) {
    const size_t at = optimizers.size();
    const uint64_t seed = mix(group_seed(groups[at].facts), 3);
    const auto [in_step, in_example] =
        optimizers.emplace_back(std::move(lesson), seed, runner.width(), background.neutral).rows();
    rows_per_step += in_step;
    longest = std::max(longest, in_example);
  }
  Backpropagation backpropagation(runner, rows_per_step, longest);
  const auto steps = [&] { return std::ranges::max_element(optimizers, {}, &ValueOptimizer::steps)->steps(); };
  for (int step = 0; step < steps(); ++step) {
    std::vector<Exercise> exercises;
    for (ValueOptimizer& optimizer : optimizers) {
      if (step < optimizer.steps()) optimizer.choose(step, background.residual_length, exercises);
    }
    for (std::span<const Exercise> left = exercises; !left.empty();) {
      on_step(static_cast<float>(step) / static_cast<float>(steps()));
      left = backpropagation.run(left);
    }
    for (ValueOptimizer& optimizer : optimizers) {
      if (step < optimizer.steps()) optimizer.update(step);
    }
  }
  std::vector<TrainedValue> values;
  values.reserve(optimizers.size());
  for (const ValueOptimizer& optimizer : optimizers) {
    values.push_back({optimizer.value(background.residual_length), optimizer.is_shaky()});
  }
  return values;
}

}  // namespace silt
