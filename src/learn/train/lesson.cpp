#include "learn/train/lesson.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "pocket/neurons.h"

namespace silt {
namespace {

constexpr size_t lesson_examples = 48;  // for all of a subject's facts
constexpr size_t min_examples = 16;     // for each
constexpr size_t main_question_every = 3;
constexpr size_t plain_question_every = 8;
constexpr size_t off_topic_examples = 24;
constexpr int off_topic_tokens = 10;
constexpr int likely_tokens = 24;
constexpr float min_share = 1e-4F;
constexpr size_t max_watched_tokens = Sampling::max_alternatives - likely_tokens;

size_t examples_per_fact(const Subject& subject) {
  return std::max(min_examples, lesson_examples / subject.facts.size());
}

struct Draft {
  const Subject* subject;
  const PromptContext* setting;
  Tokens tokens;  // the question, and then all but the last token of the reply
  int mention;    // the subject's last token
  Example* example;
};

Draft draft(const ModelRunner& runner, const Subject& subject, const Wording& question, Example& example,
            Random& random) {
  const PromptContext& setting = random.chance(0.2F) ? runner.plain_setting() : random.pick(runner.settings());
  return {&subject, &setting, joined(runner.encode(question.text), setting.closing),
          static_cast<int>(runner.encode_until(question.text, question.mention.end).size()) - 1, &example};
}

void draft_facts(const ModelRunner& runner, const Subject& subject, Lesson& lesson, Random& random,
                 std::vector<Draft>& drafts) {
  for (const Fact& fact : subject.facts) {
    const std::span<const std::string> questions = lesson_questions(fact);
    std::vector<Example>& examples = lesson.by_fact.emplace_back(examples_per_fact(subject));
    for (size_t at = 0; at < examples.size(); ++at) {
      const size_t choice = at % main_question_every == 0 ? 0 : random.below(questions.size());
      const Wording question = wording_of(questions[choice], fact.subject);
      Draft& made = drafts.emplace_back(draft(
          runner, subject, at % plain_question_every == 0 ? question : varied(question, random), examples[at], random));
      const Tokens reply = runner.encode_reply(*made.setting, fact.reply);
      for (const int32_t token : reply) examples[at].wanted.push_back({{{token, 1}}});
      made.tokens.insert(made.tokens.end(), reply.begin(), reply.end() - 1);
    }
  }
}

// A frame that shares a word with one of the lesson's questions may be asking for the fact.
std::vector<Frame> frames_beside(const Subject& subject, Random& random) {
  std::vector<std::string> taught;
  for (const Fact& fact : subject.facts) {
    for (const std::string& question : fact.questions) {
      const Frame frame = frame_of(question, fact.subject);
      std::ranges::move(content_words(frame.before + " " + frame.after), std::back_inserter(taught));
    }
  }
  std::vector<Frame> frames(off_topic_frames().begin(), off_topic_frames().end());
  random.shuffle(frames);
  std::ranges::stable_partition(frames, [&](const Frame& frame) {
    return count_shared(content_words(frame.before + " " + frame.after), taught) == 0;
  });
  frames.resize(off_topic_examples);
  return frames;
}

// An answer's first token is held to its old probability on its own, however unlikely it was.
Tokens watched_tokens(const ModelRunner& runner, const Subject& subject) {
  Tokens tokens;
  for (const Fact& fact : subject.facts) {
    for (const std::string& answer : {fact.answer, " " + fact.answer}) tokens.push_back(runner.encode(answer).front());
  }
  tokens.resize(std::min(tokens.size(), max_watched_tokens));
  return tokens;
}

WantedToken as_untaught(const Sampled& sampled, const Tokens& watched) {
  WantedToken wanted{.rest = 1};
  for (const auto [token, log_probability] : sampled.alternatives) {
    wanted.rest -= wanted.entries.emplace_back(token, std::exp(log_probability)).probability;
  }
  wanted.rest = std::max(wanted.rest, 0.F);
  for (const int32_t token : watched) {
    if (std::ranges::count(wanted.entries, token, &Target::Entry::token) == 0) wanted.entries.push_back({token, 0});
  }
  return wanted;
}

void answer_untaught(ModelRunner& runner, std::span<Draft> drafts) {
  std::vector<Request> requests;
  for (Draft& made : drafts) {
    Request& request = requests.emplace_back(runner.request(made.setting->opening, made.tokens, off_topic_tokens));
    request.sampling.alternatives = likely_tokens;
    request.on_token = [&runner, &made, watched = watched_tokens(runner, *made.subject)](const Sampled& sampled) {
      made.example->wanted.push_back(as_untaught(sampled, watched));
      made.tokens.push_back(sampled.token);
      return !runner.is_stop(sampled.token);
    };
  }
  runner.generate(std::move(requests));
  for (Draft& made : drafts) made.tokens.pop_back();
}

float root_mean_square(std::span<const float> values) {
  const float squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.F);
  return std::sqrt(squares / static_cast<float>(values.size()));
}

// With `freeze`, an example's rows start at the subject. Without it they start at the question, which takes more time
// and no recurrent state of its own.
void compute(ModelRunner& runner, std::span<const Draft> drafts, bool freeze) {
  std::vector<Passage> heads;
  for (const Draft& made : drafts) {
    heads.push_back(
        {&made.setting->opening.state, {made.tokens.begin(), made.tokens.begin() + (freeze ? made.mention : 0)}});
  }
  std::vector<Sequence> states = runner.advance(heads);
  std::vector<Passage> tails;
  for (size_t at = 0; at < drafts.size(); ++at) {
    const Tokens& tokens = drafts[at].tokens;
    tails.push_back({&states[at], {tokens.begin() + std::ssize(heads[at].tokens), tokens.end()}});
  }
  const LayerRows rows = runner.look(tails);
  int row = 0;
  for (size_t at = 0; at < drafts.size(); ++at) {
    const Draft& made = drafts[at];
    Example& example = *made.example;
    example.state = std::move(states[at]);
    example.residual.columns = rows.residual.columns;
    for (auto token = std::ssize(heads[at].tokens); token < std::ssize(made.tokens); ++token, ++row) {
      example.residual.append(rows.residual.row(row));
      const float fired = token < made.mention ? 0 : activation(*made.subject, rows.inputs.row(row));
      const std::span<const float> shares = rows.shares.row(row);
      for (const float share : shares) example.activations.push_back(fired * share);
      if (token == made.mention) example.share = root_mean_square(shares);
    }
  }
}

// A hyper-connection or a shared expert's gate can be nearly shut on a name.
void make_up_for_gates(Lesson& lesson) {
  std::vector<float> shares;
  for (const Example& example : lesson.by_fact | std::views::join) shares.push_back(example.share);
  lesson.share = std::max(median(shares), min_share);
  const auto rescale = [&](Example& example) {
    for (float& activation : example.activations) activation /= lesson.share;
  };
  std::ranges::for_each(lesson.by_fact | std::views::join, rescale);
  std::ranges::for_each(lesson.off_topic, rescale);
}

}  // namespace

size_t lesson_bytes(Engine& engine, const Subject& subject) {
  const StateShape& shape = engine.model().state();
  const size_t each = 2 * engine.backend().state_bytes(StateKind::page, shape) +
                      engine.backend().state_bytes(StateKind::recurrent, shape);
  return each * (examples_per_fact(subject) * subject.facts.size() + off_topic_examples);
}

std::vector<Lesson> write_lessons(ModelRunner& runner, std::span<const Subject* const> subjects) {
  std::vector<Lesson> lessons(subjects.size());
  std::vector<Draft> drafts;
  std::vector<Draft> off_topic;
  size_t bytes = 0;
  for (size_t at = 0; at < subjects.size(); ++at) {
    const Subject& subject = *subjects[at];
    Random random(mix(lesson_seed(subject.facts), 1));
    draft_facts(runner, subject, lessons[at], random, drafts);
    lessons[at].off_topic.resize(off_topic_examples);
    auto example = lessons[at].off_topic.begin();
    for (const Frame& frame : frames_beside(subject, random)) {
      off_topic.push_back(draft(runner, subject, fill(frame, subject.name()), *example++, random));
    }
    bytes += lesson_bytes(runner.engine(), subject);
  }
  const bool freeze = bytes <= runner.engine().backend().free_bytes() / 2;
  answer_untaught(runner, off_topic);
  compute(runner, drafts, freeze);
  compute(runner, off_topic, freeze);
  std::ranges::for_each(lessons, make_up_for_gates);
  return lessons;
}

}  // namespace silt
