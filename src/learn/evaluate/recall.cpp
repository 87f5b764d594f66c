#include "learn/evaluate/recall.h"

#include <deque>

#include "generate/reply_decoder.h"
#include "learn/evaluate/judge.h"

namespace silt {
namespace {

constexpr int max_tokens = 4096;
constexpr int extra_tokens = 128;  // beyond a fact's reply, since its alternatives may come first

}  // namespace

std::vector<Answer> ask(Assistant& assistant, std::span<const Question> questions, const Progress& progress) {
  std::vector<Answer> answers(questions.size());
  std::deque<ReplyDecoder> decoders;
  int done = 0;
  Scheduler scheduler(assistant.engine(), Scheduler::Prompts::packed);
  for (size_t index = 0; index < questions.size(); ++index) {
    const Prompt prompt = assistant.chat_prompt({{"user", questions[index].text}}, {.thinking = false});
    ReplyDecoder& decoder = decoders.emplace_back(assistant.tokenizer(), prompt.start);
    Answer& answer = answers[index];
    Request request = assistant.request(prompt, {.temperature = 0, .repeat_penalty = 1});
    request.max_tokens = max_tokens;
    request.on_token = [&, left = questions[index].answer_tokens](const Sampled& sampled) mutable {
      decoder.feed(sampled.token);
      return decoder.is_thinking() || --left > 0;
    };
    request.on_finish = [&](Finish finish) {
      answer.still_thinking = decoder.is_thinking() && finish != Finish::failed;
      decoder.finish(finish);
      answer.text = decoder.text().answer;
      ++done;
    };
    scheduler.add(std::move(request));
  }
  while (scheduler.step()) progress("asking", done, static_cast<int>(questions.size()));
  return answers;
}

std::vector<Fact> unrecalled_facts(Assistant& assistant, std::span<const Fact> facts, const Progress& progress) {
  std::vector<Question> questions;
  for (const Fact& fact : facts) {
    const auto taught = static_cast<int>(assistant.tokenizer().encode(fact.reply).size());
    questions.push_back({fact.questions.front(), taught + extra_tokens});
  }
  const std::vector<Answer> answers = ask(assistant, questions, progress);
  std::vector<Fact> unrecalled;
  for (size_t index = 0; index < facts.size(); ++index) {
    if (!gives_answer(answers[index].text, facts[index].expected())) unrecalled.push_back(facts[index]);
  }
  return unrecalled;
}

}  // namespace silt
