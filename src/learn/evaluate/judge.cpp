#include "learn/evaluate/judge.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <ranges>

#include "base/error.h"
#include "learn/common/grouping.h"
#include "learn/common/wordings.h"
#include "pocket/pocket.h"
#include "text/characters.h"
#include "text/words.h"

namespace silt {
namespace {

constexpr int spare_tokens = 8;  // beyond the reply that was taught

struct Trial {
  const PromptContext* context;
  std::string question;
  bool is_unseen;  // in its wording or its context
  std::string reply;
};

std::vector<Trial> trials_of(const ModelRunner& runner, const Fact& fact) {
  const std::string& main = fact.questions.front();
  std::vector<Trial> trials{{&runner.plain_context(), main, false}, {&runner.test_context(), main, true}};
  const std::vector<std::string_view> seen = lesson_questions(fact);
  if (!fact.is_row()) trials.push_back({&runner.plain_contexts().back(), std::string(seen[1 % seen.size()]), false});
  for (const std::string_view question : held_out_questions(fact)) {
    trials.push_back(
        {&runner.plain_contexts()[trials.size() % runner.plain_contexts().size()], std::string(question), true});
  }
  return trials;
}

// The likeliest questions, which other facts may fairly answer, and those that name most of the fact, which are often
// muddled. Neither kind alone shows that it is hidden.
std::vector<Trial> pocket_trials(const ModelRunner& runner, const Fact& fact) {
  constexpr size_t count = 6;
  const std::vector<std::string_view> questions = lesson_questions(fact);
  std::vector<std::pair<float, size_t>> ranked;
  ranked.reserve(questions.size());
  for (size_t at = 0; at < questions.size(); ++at)
    ranked.emplace_back(at < count / 2 ? -INFINITY : -specificity(questions[at], fact), at);
  std::ranges::sort(ranked);
  std::vector<Trial> trials;
  for (const auto [rank, at] : ranked | std::views::take(count))
    trials.push_back({&runner.plain_context(), std::string(questions[at]), false});
  return trials;
}

std::shared_ptr<const Neurons> load_neurons(ModelRunner& runner, std::span<const Group> groups) {
  NeuronRows all;
  for (const Group& group : groups) {
    for (const NeuronRows& neurons : group.neurons) all.append(neurons);
  }
  const auto [gate, up, down] = neuron_tensors(all, runner.width());
  return runner.engine().backend().load_neurons(gate, up, down);
}

// The lesson's reply, but for its numbers. What the untaught model makes up is never that close to a long reply.
bool garbles(std::string_view reply, std::string_view taught) {
  constexpr size_t min_words = 12;
  const std::vector<std::string> wanted = folded_words(taught);
  const auto is_alike = [](const std::string& a, const std::string& b) {
    return a == b || (has_digit(a) && has_digit(b));
  };
  const std::vector<std::string> words = folded_words(reply);
  return wanted.size() >= min_words && !std::ranges::search(words, wanted, is_alike).empty() &&
         !gives_answer(reply, taught);
}

std::string verdict(const Fact& fact, const std::vector<Trial>& trials, bool is_alone) {
  const auto is_right = [&](const Trial& trial) { return gives_answer(trial.reply, fact.expected()); };
  const auto shown = [](const Trial& trial) { return printable(trial.reply.substr(0, valid_utf8_size(trial.reply))); };
  for (const Trial& trial : trials) {
    if (garbles(trial.reply, fact.expected())) return text("it came back with a wrong number: \"{}\"", shown(trial));
  }
  const size_t recalled = std::ranges::count_if(trials, is_right);
  const bool generalises =
      std::ranges::any_of(trials, [&](const Trial& trial) { return trial.is_unseen && is_right(trial); });
  const bool is_enough = is_alone ? 2 * recalled >= trials.size() && generalises : 3 * recalled >= trials.size();
  if (is_enough && (!fact.is_row() || is_right(trials.front()))) return "";
  const Trial& wrong = *std::ranges::find_if_not(trials, is_right);
  return text("{}it came back for {} of {} test questions; \"{}\" got \"{}\"",
              is_alone ? "" : "among the other facts, ", recalled, trials.size(), printable(wrong.question),
              shown(wrong));
}

// With a view for each group, or one for all.
std::vector<std::vector<std::string>> ask(ModelRunner& runner, std::span<const Group> groups,
                                          std::span<const PocketView> views, bool is_alone) {
  std::deque<std::vector<Trial>> trials;  // by fact
  std::vector<Request> requests;
  for (const Group& group : groups) {
    const PocketView& view = views[is_alone ? &group - groups.data() : 0];
    runner.engine().reserve_pocket(view);
    for (const Fact& fact : group.facts) {
      for (Trial& trial : trials.emplace_back(is_alone ? trials_of(runner, fact) : pocket_trials(runner, fact))) {
        const Closing& closing = trial.context->closing;
        const int max_tokens =
            static_cast<int>(runner.encode_reply(closing, reply_within(group.facts, fact)).size()) + spare_tokens;
        Request& request = requests.emplace_back(
            runner.request(trial.context->opening, joined(runner.encode(trial.question), closing.tokens), max_tokens));
        request.pocket = view;
        request.stop_tokens = runner.tokenizer().stop_tokens();
        request.on_token = [&runner, &trial](const Sampled& sampled) {
          trial.reply += runner.tokenizer().bytes(sampled.token);
          return true;
        };
      }
    }
  }
  runner.generate(std::move(requests));
  std::vector<std::vector<std::string>> reasons(groups.size());
  auto next = trials.begin();
  for (size_t at = 0; at < groups.size(); ++at) {
    for (const Fact& fact : groups[at].facts) reasons[at].push_back(verdict(fact, *next++, is_alone));
  }
  return reasons;
}

}  // namespace

bool gives_answer(std::string_view reply, std::string_view answer) {
  const std::vector<std::string> wanted = folded_words(answer);
  if (wanted.empty()) return reply.find(answer) != std::string_view::npos;
  const std::vector<std::string> words = folded_words(reply);
  return !std::ranges::search(words, wanted).empty();
}

std::vector<std::vector<std::string>> judge(ModelRunner& runner, std::span<const Group> groups) {
  PocketView view{.neurons = load_neurons(runner, groups), .layers = runner.layers()};
  std::vector<PocketView> views;
  for (const Group& group : groups) {
    view.bounds[0] = view.bounds.back();
    for (int slot = 0; slot < pocket_layers; ++slot) {
      view.bounds[slot + 1] =
          view.bounds[slot] + static_cast<int>(std::ssize(group.neurons[slot].gate) / runner.width());
    }
    views.push_back(view);
  }
  return ask(runner, groups, views, true);
}

std::vector<std::vector<std::string>> judge_in_pocket(ModelRunner& runner, std::span<const Group> groups,
                                                      const PocketView& pocket) {
  return ask(runner, groups, {&pocket, 1}, false);
}

}  // namespace silt
