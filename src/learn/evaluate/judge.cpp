#include "learn/evaluate/judge.h"

#include <deque>

#include "base/error.h"
#include "learn/common/wordings.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr int spare_tokens = 16;  // beyond the reply that was taught

struct Trial {
  const Fact* fact;
  std::string reply;
};

// The main question as it is, and then wordings and a setting that were kept out of the lesson.
std::vector<std::pair<const PromptContext*, std::string>> test_questions(const ModelRunner& runner, const Fact& fact) {
  std::vector<std::pair<const PromptContext*, std::string>> questions{
      {&runner.plain_setting(), fact.questions.front()}};
  std::vector<std::string> unseen(fact.questions.begin() + std::ssize(lesson_questions(fact)), fact.questions.end());
  Random random(hash(fact.id));
  unseen.push_back(fact.questions.front());
  while (unseen.size() < 3) unseen.push_back(varied(wording_of(fact.questions.front(), fact.subject), random).text);
  for (size_t at = 0; at < unseen.size(); ++at) {
    questions.emplace_back(&runner.test_settings()[at % runner.test_settings().size()], unseen[at]);
  }
  return questions;
}

std::shared_ptr<const Neurons> load_neurons(ModelRunner& runner, std::span<const Subject* const> subjects) {
  const auto gather = [&](std::vector<float> Subject::* field) {
    Matrix rows{runner.width()};
    for (const Subject* subject : subjects) rows.append(subject->*field);
    return make_tensor("neurons", {rows.rows(), rows.columns}, rows.values);
  };
  runner.engine().reserve_pocket(runner.layer(), neurons_per_subject);
  return runner.engine().backend().load_neurons(gather(&Subject::gate), gather(&Subject::up), gather(&Subject::down));
}

std::string verdict(const std::vector<Trial>& trials) {
  size_t recalled = 0;
  const Trial* wrong = nullptr;
  for (const Trial& trial : trials) {
    const bool right = gives_answer(trial.reply, trial.fact->answer);
    recalled += right ? 1 : 0;
    if (!right && wrong == nullptr) wrong = &trial;
  }
  if (2 * recalled >= trials.size()) return "";
  return text("it came back for {} of {} test questions; one reply was \"{}\"", recalled, trials.size(),
              printable(wrong->reply.substr(0, valid_utf8_size(wrong->reply))));
}

}  // namespace

bool gives_answer(std::string_view reply, std::string_view answer) {
  const std::vector<std::string> wanted = content_words(answer);
  if (wanted.empty()) return find_phrase(reply, answer).has_value();
  return 2 * count_shared(wanted, content_words(reply)) > wanted.size();
}

std::vector<std::vector<std::string>> judge(ModelRunner& runner, std::span<const Subject* const> subjects) {
  const std::shared_ptr<const Neurons> neurons = load_neurons(runner, subjects);
  std::deque<std::vector<Trial>> trials;  // by fact
  std::vector<Request> requests;
  for (int at = 0; at < std::ssize(subjects); ++at) {
    for (const Fact& fact : subjects[at]->facts) {
      const auto questions = test_questions(runner, fact);
      auto trial = trials.emplace_back(questions.size(), Trial{&fact}).begin();
      for (const auto& [setting, question] : questions) {
        const int max_tokens = static_cast<int>(runner.encode_reply(*setting, fact.reply).size()) + spare_tokens;
        Request& request = requests.emplace_back(
            runner.request(setting->opening, joined(runner.encode(question), setting->closing), max_tokens));
        request.pocket = {neurons, at * neurons_per_subject, (at + 1) * neurons_per_subject};
        request.stop_tokens = runner.tokenizer().stop_tokens();
        request.on_token = [&runner, &reply = trial++->reply](const Sampled& sampled) {
          reply += runner.tokenizer().bytes(sampled.token);
          return true;
        };
      }
    }
  }
  runner.generate(std::move(requests));
  std::vector<std::vector<std::string>> reasons(subjects.size());
  auto next = trials.begin();
  for (size_t at = 0; at < subjects.size(); ++at) {
    for (size_t fact = 0; fact < subjects[at]->facts.size(); ++fact) reasons[at].push_back(verdict(*next++));
  }
  return reasons;
}

}  // namespace silt
