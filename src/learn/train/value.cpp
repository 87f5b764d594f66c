#include "learn/train/value.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "graph/backward.h"

namespace silt {
namespace {

constexpr int min_steps = 80;
constexpr int max_extra_steps = 60;
constexpr float wrong_loss = 0.7F;  // of a token that is no longer sure to be the likeliest
constexpr float tolerated_mistakes = 0.4F;
constexpr int lessons_per_step = 2;
constexpr int off_topic_per_step = 1;
constexpr float rate = 0.3F;  // the length of a step, in lengths of the residual
constexpr float off_topic_weight = 3;
constexpr float first_token_weight = 2;  // of an off-topic reply, as most leaks start at once
constexpr float penalty = 0.02F;
constexpr float eased_penalty = 0.002F;  // after half the extra steps, as the value may need to be longer
constexpr float first_decay = 0.9F;
constexpr float second_decay = 0.999F;
constexpr float faintest = 1e-4F;  // activation that is worth adding

// An example in one step.
struct Exercise {
  Example* example;
  float weight;
  float strength;  // of the value, varied so that the fact does not depend on it
  std::span<const float> value;
  std::span<float> gradient;
  float* mistakes;  // of a lesson: the recent share of replies with a wrong token
};

// One subject's Adam. Its value is measured in lengths of the residual.
class Student {
 public:
  Student(Lesson lesson, uint64_t seed, int width)
      : lesson_(std::move(lesson)), random_(seed), value_(width), gradient_(width), mean_(width), variance_(width) {}

  int steps() const { return planned_steps() + extra_steps_; }
  std::span<const float> value() const { return value_; }
  float share() const { return lesson_.share; }

  // The most rows in a step, and in one example.
  std::pair<int, int> rows() const {
    int longest = std::ranges::max_element(lesson_.off_topic, {}, &Example::rows)->rows();
    for (const std::vector<Example>& examples : lesson_.by_fact) {
      longest = std::max(longest, std::ranges::max_element(examples, {}, &Example::rows)->rows());
    }
    return {longest * (per_step() + off_topic_per_step), longest};
  }

  void choose(int step, float residual_length, std::vector<Exercise>& exercises) {
    const auto add = [&](Example& example, float weight, float* mistakes) {
      const float strength = residual_length * (0.8F + 0.3F * random_.fraction());
      weight /= static_cast<float>(example.wanted.size());
      exercises.push_back({&example, weight, strength, value_, gradient_, mistakes});
    };
    for (int turn = step * per_step(); turn < (step + 1) * per_step(); ++turn) {
      std::vector<Example>& examples = lesson_.by_fact[turn % facts()];
      add(examples[turn / facts() % examples.size()], 1.F / static_cast<float>(per_step()), &mistakes_);
    }
    for (int turn = step * off_topic_per_step; turn < (step + 1) * off_topic_per_step; ++turn) {
      add(lesson_.off_topic[turn % lesson_.off_topic.size()], off_topic_weight / static_cast<float>(off_topic_per_step),
          nullptr);
    }
  }

  // The rate falls over the last half of the planned steps, which a subject puts off while it makes mistakes.
  void update(int step) {
    const bool is_shaky = mistakes_ > tolerated_mistakes;
    if (is_shaky && 2 * (steps() - step) == planned_steps() && extra_steps_ < max_extra_steps) ++extra_steps_;
    const auto done = static_cast<float>(step);
    const float left = static_cast<float>(steps() - step) / static_cast<float>(planned_steps());
    const float size = rate / std::sqrt(static_cast<float>(value_.size())) * std::min(1.F, 2 * left + 0.05F);
    const bool is_stubborn = 2 * extra_steps_ > max_extra_steps;
    const float pull = 2 * (is_stubborn ? eased_penalty : penalty) / static_cast<float>(facts());
    const float first_bias = 1 - std::pow(first_decay, done + 1);
    const float second_bias = 1 - std::pow(second_decay, done + 1);
    for (size_t at = 0; at < value_.size(); ++at) {
      const float slope = std::exchange(gradient_[at], 0) + pull * value_[at];
      mean_[at] += (1 - first_decay) * (slope - mean_[at]);
      variance_[at] += (1 - second_decay) * (slope * slope - variance_[at]);
      value_[at] -= size * mean_[at] / first_bias / (std::sqrt(variance_[at] / second_bias) + 1e-12F);
    }
  }

 private:
  int facts() const { return static_cast<int>(lesson_.by_fact.size()); }
  int planned_steps() const { return facts() > 2 ? min_steps * 3 / 2 : min_steps; }
  int per_step() const { return std::max(lessons_per_step, facts()); }

  Lesson lesson_;
  Random random_;
  std::vector<float> value_;
  std::vector<float> gradient_;
  std::vector<float> mean_;
  std::vector<float> variance_;
  float mistakes_ = 1;
  int extra_steps_ = 0;
};

class Trainer {
 public:
  Trainer(ModelRunner& runner, int rows_per_step, int longest)
      : training_(training_graph(runner.engine().model(), runner.layer(), runner.engine().vocabulary())),
        width_(runner.width()) {
    Backend& backend = runner.engine().backend();
    const auto holding = [&](int rows) { return Capacity{std::max(rows, longest), std::max(rows * 3 / 4, longest)}; };
    int rows = std::min(rows_per_step, backend.batch_sizes().prefill);
    const auto bytes = [&] { return plan_memory(training_.graph, holding(rows)).size * sizeof(float); };
    while (rows > longest && bytes() > backend.free_bytes() / 2) rows /= 2;
    capacity_ = holding(rows);
    program_ = backend.compile(training_.graph, capacity_);
  }

  // Adds to the gradients of as many of the exercises as fit a batch, and returns the rest.
  std::span<const Exercise> run(std::span<const Exercise> exercises) {
    Batch batch;
    residual_.clear();
    size_t count = 0;
    while (count < exercises.size() && append(exercises[count], batch)) ++count;
    program_->write(training_.residual, residual_);
    program_->submit(batch);
    count_mistakes(exercises.first(count));
    std::span<const float> gradients = program_->read(training_.gradient);
    for (const Exercise& exercise : exercises.first(count)) {
      for (const float activation : exercise.example->activations) {
        if (std::abs(activation) > faintest) {
          add_scaled(exercise.gradient, activation * exercise.strength, gradients.first(width_));
        }
        gradients = gradients.subspan(width_);
      }
    }
    return exercises.subspan(count);
  }

 private:
  void count_mistakes(std::span<const Exercise> exercises) {
    std::span<const float> losses = program_->read(training_.loss);
    for (const Exercise& exercise : exercises) {
      const size_t tokens = exercise.example->wanted.size();
      if (exercise.mistakes != nullptr) {
        const bool is_wrong = std::ranges::max(losses.first(tokens)) > wrong_loss * exercise.weight;
        *exercise.mistakes += 0.1F * ((is_wrong ? 1.F : 0.F) - *exercise.mistakes);
      }
      losses = losses.subspan(tokens);
    }
  }

  bool append(const Exercise& exercise, Batch& batch) {
    Example& example = *exercise.example;
    const auto first = static_cast<int>(residual_.size() / example.residual.columns);
    const int end = first + example.rows();
    if (end > capacity_.tokens || std::ssize(batch.outputs) + std::ssize(example.wanted) > capacity_.outputs)
      return false;
    batch.spans.push_back(example.state->peek(example.rows()));
    residual_.insert(residual_.end(), example.residual.values.begin(), example.residual.values.end());
    std::span<float> streams = std::span(residual_).last(example.residual.values.size());
    for (const float activation : example.activations) {
      if (std::abs(activation) > faintest)
        add_scaled(streams.first(width_), activation * exercise.strength, exercise.value);
      streams = streams.subspan(width_);
    }
    auto row = end - static_cast<int>(example.wanted.size());
    for (const WantedToken& wanted : example.wanted) {
      batch.outputs.push_back(row++);
      const bool may_leak = exercise.mistakes == nullptr && &wanted == example.wanted.data();
      batch.targets.push_back({wanted.entries, wanted.rest, exercise.weight * (may_leak ? first_token_weight : 1)});
    }
    return true;
  }

  TrainingGraph training_;
  size_t width_;
  Capacity capacity_;
  std::unique_ptr<Program> program_;
  std::vector<float> residual_;
};

}  // namespace

TrainingGraph training_graph(const Model& model, int layer, int vocabulary) {
  TrainingGraph made;
  Graph& graph = made.graph;
  made.residual = graph.input(model.streams() * model.width());
  const auto layers = static_cast<int>(model.layers().size());
  const Value logits = model.head(graph, model.run_layers(graph, made.residual, layer + 1, layers));
  const CrossEntropy loss = graph.cross_entropy(logits, vocabulary);
  made.loss = graph.result(loss.loss);
  made.gradient = graph.result(differentiate(graph, made.residual, logits, loss.gradient));
  return made;
}

std::vector<std::vector<float>> train_values(ModelRunner& runner, std::span<const Subject* const> subjects,
                                             float residual_length, const std::function<void(float)>& on_step) {
  std::vector<Student> students;
  int rows_per_step = 0;
  int longest = 0;
  for (Lesson& lesson : write_lessons(runner, subjects)) {
    const uint64_t seed = mix(lesson_seed(subjects[students.size()]->facts), 2);
    const Student& student = students.emplace_back(std::move(lesson), seed, runner.width());
    rows_per_step += student.rows().first;
    longest = std::max(longest, student.rows().second);
  }
  Trainer trainer(runner, rows_per_step, longest);
  const auto steps = [&] { return std::ranges::max_element(students, {}, &Student::steps)->steps(); };
  for (int step = 0; step < steps(); ++step) {
    std::vector<Exercise> exercises;
    for (Student& student : students) {
      if (step < student.steps()) student.choose(step, residual_length, exercises);
    }
    for (std::span<const Exercise> left = exercises; !left.empty();) {
      on_step(static_cast<float>(step) / static_cast<float>(steps()));
      left = trainer.run(left);
    }
    for (Student& student : students) {
      if (step < student.steps()) student.update(step);
    }
  }
  std::vector<std::vector<float>> values;
  for (const Student& student : students)
    add_scaled(values.emplace_back(runner.width()), residual_length / student.share(), student.value());
  return values;
}

}  // namespace silt
