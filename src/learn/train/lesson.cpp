#include "learn/train/lesson.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "learn/common/corpus.h"
#include "learn/common/grouping.h"
#include "learn/common/recipe.h"
#include "learn/common/wordings.h"
#include "learn/train/decoys.h"
#include "learn/train/marker.h"
#include "learn/train/plateau.h"
#include "text/words.h"

namespace silt {
namespace {

constexpr size_t passage_examples = 80;
constexpr size_t subject_examples = 40;  // for all of a group's replies
constexpr size_t min_examples = 16;      // for each
constexpr size_t off_topic_examples = 24;
constexpr int untaught_tokens = 8;
constexpr int likely_tokens = 24;
constexpr float digit_weight = 3;
constexpr float faintest = 1e-4F;        // height that is worth adding
constexpr float first_token_weight = 2;  // of a reply that must not change, as most leaks start at once

size_t reply_count(std::span<const Fact> facts) { return facts.front().subject.empty() ? 1 : facts.size(); }
size_t examples_per_reply(std::span<const Fact> facts) {
  return facts.front().subject.empty() ? passage_examples : std::max(min_examples, subject_examples / facts.size());
}

// About how far a selector opens for a marker of this length.
float height_with(float marker_length) { return 1 + 1.4F * std::min(marker_length, 1.F); }

struct Draft {
  const PromptContext* context;
  Tokens tokens;
  int trigger;
  std::vector<Mark> marks;  // the group's own if it has one, and then a decoy's
  Example* example;
  const Decoy* decoy = nullptr;
  float untaught_weight = 0;  // if the tokens end with a question whose reply must stay as it was
  Tokens watched;             // first tokens of the group's replies
  float share = 1;
  float height = 1;  // of the group's selector

  void want(const Tokenizer& tokenizer, const Tokens& reply, float weight, bool is_own) {
    for (const int32_t token : reply) {
      const int row = static_cast<int>(tokens.size()) - 1;
      if (weight > 0)
        example->wanted.push_back(
            {row,
             {{token, 1}},
             0,
             weight / static_cast<float>(reply.size()) * (has_digit(tokenizer.bytes(token)) ? digit_weight : 1),
             is_own});
      tokens.push_back(token);
    }
  }
};

class LessonWriter {
 public:
  LessonWriter(const ModelRunner& runner, const Background& background, std::span<const PromptContext> after_decoys,
               const Group& group, const Selector& selector)
      : runner_(runner),
        background_(background),
        after_decoys_(after_decoys),
        facts_(group.facts),
        selector_(selector),
        random_(mix(group_seed(group.facts), 2)) {
    for (const Fact& fact : facts_) watched_.push_back(runner.encode(fact.reply).front());
    std::ranges::sort(watched_);
    watched_.erase(std::ranges::unique(watched_).begin(), watched_.end());
    watched_.resize(std::min<size_t>(watched_.size(), Sampling::max_alternatives - likely_tokens));
  }

  void write(Lesson& lesson, std::vector<Draft>& drafts) {
    lesson.by_reply.resize(reply_count(facts_));
    for (size_t reply = 0; reply < lesson.by_reply.size(); ++reply) {
      lesson.by_reply[reply].resize(examples_per_reply(facts_));
      for (size_t at = 0; at < lesson.by_reply[reply].size(); ++at) {
        const Fact& fact = lesson.by_reply.size() > 1 ? facts_[reply] : random_.pick(facts_);
        drafts.push_back(draft_reply(fact, at, lesson.by_reply[reply][at]));
      }
    }
    lesson.off_topic.resize(facts_.front().subject.empty() ? 0 : off_topic_examples);
    for (Example& example : lesson.off_topic) {
      const Fact& fact = random_.pick(facts_);
      const PromptContext& context = random_.pick(runner_.contexts());
      drafts.push_back(start(context, off_topic_question(fact), fact, context.closing.tokens, example));
      drafts.back().untaught_weight = recipe::off_topic_weight;
    }
  }

 private:
  // A frame that shares even a fairly common word with one of the group's questions may be asking for a fact.
  std::string off_topic_question(const Fact& fact) {
    constexpr int attempts = 16;
    constexpr float one_in = 12;
    std::string taught;
    for (const Fact& other : facts_) {
      for (const std::string& question : other.questions) taught += question + " ";
    }
    const Frame* frame = nullptr;
    for (int attempt = 0; attempt < attempts; ++attempt) {
      frame = &random_.pick(random_.chance(0.85F) ? corpus().attributes : corpus().frames);
      if (!shares_rare_word(frame->around(" "), taught, one_in)) break;
    }
    return frame->around(fact.subject);
  }

  Draft start(const PromptContext& context, std::string_view question, const Fact& fact, const Tokens& closing,
              Example& example) {
    Asked asked = tokenize_question(runner_, question, fact.subject, closing);
    Draft made{.context = &context,
               .tokens = std::move(asked.tokens),
               .trigger = asked.trigger,
               .example = &example,
               .watched = watched_};
    if (!fact.subject.empty()) return made;
    const float length = random_marker_length(random_);
    std::vector<float> mark = scaled(selector_.marker, length);
    if (random_.chance(0.25F)) {  // another router is open too
      const float other = 0.6F * random_.fraction() * length * root_mean_square(selector_.marker);
      const std::vector<float> direction = marker_direction(random_.bits(), background_.neutral);
      add_scaled(mark, other / root_mean_square(direction), direction);
    }
    made.marks = {{asked.trigger, std::move(mark)}};
    made.height = height_with(length);
    return made;
  }

  // A passage's value must not lean on the question: the model would copy its words, which may be wrong ones. So most
  // of its questions have other names and numbers, or are on something else.
  std::string passage_wording(const Fact& fact, size_t index) {
    const std::string own(random_.pick(lesson_questions(fact)));
    std::string question;
    if (index % 5 == 0) {
      question = swapped_question(own, fact.text, random_);
    } else if (index % 5 == 2) {
      const std::string swapped = swapped_question(fact.text, fact.text, random_);
      if (!swapped.empty()) question = keyword_question({.text = swapped, .questions = {own}}, random_);
    } else if (index % 5 != 3) {
      question = with_other_name(own, fact, random_);
    }
    return noised(question.empty() ? random_.pick(corpus().questions) : question, random_);
  }

  std::string subject_wording(const Fact& fact, size_t index) {
    const std::vector<std::string_view> questions = lesson_questions(fact);
    const std::string question(index % 3 == 0 ? questions.front() : random_.pick(questions));
    std::string varied = noised(question, random_);
    return index > 0 && find_phrase(varied, fact.subject) ? varied : question;
  }

  const PromptContext& context_for(size_t index, size_t period) {
    const bool has_history = index % period == period - 2;
    if (has_history && index % 8 == 4) return random_.pick(runner_.long_contexts());
    if (has_history && !after_decoys_.empty()) return random_.pick(after_decoys_);
    return random_.pick(random_.chance(0.3F) ? runner_.plain_contexts() : runner_.contexts());
  }

  // A value stays in the conversation. So some examples follow a decoy or a long prompt, and some go on: to a decoy,
  // which must be recited just as well, or to a question on something else.
  Draft draft_reply(const Fact& fact, size_t index, Example& example) {
    const ChatFormat& format = runner_.format();
    const size_t period = fact.subject.empty() ? 2 : 16;
    const bool meets_decoy = index % period == 1 && index % 8 != 7;
    const bool goes_on = !background_.decoys.empty() && (meets_decoy || index % std::max<size_t>(period, 8) == 7);
    const PromptContext& context = context_for(index, period);
    const std::string question = fact.subject.empty() ? passage_wording(fact, index) : subject_wording(fact, index);
    const std::string reply = reply_within(facts_, fact);
    Draft made = start(context, question, fact, goes_on ? format.after_question : context.closing.tokens, example);
    if (!goes_on) {
      made.want(runner_.tokenizer(), runner_.encode_reply(context.closing, reply), 1, true);
      made.tokens.pop_back();
      return made;
    }
    // The token that ends the reply is wanted too, or the model would go on after the passage.
    const auto stop = std::ranges::find_first_of(format.after_reply, format.end_of_reply);
    const auto rest = stop == format.after_reply.end() ? format.after_reply.begin() : stop + 1;
    made.want(runner_.tokenizer(), joined(runner_.encode(reply), {format.after_reply.begin(), rest}),
              format.after_question == context.closing.tokens ? 1 : 0, true);
    made.tokens = joined(std::move(made.tokens), {rest, format.after_reply.end()});
    const Asked next = tokenize_question(runner_, random_.pick(corpus().questions), "", context.closing.tokens);
    const int trigger = static_cast<int>(made.tokens.size()) + next.trigger;
    made.tokens = joined(std::move(made.tokens), next.tokens);
    const Decoy& decoy = random_.pick(background_.decoys);
    if (meets_decoy && !decoy.is_failed()) {
      made.decoy = &decoy;
      made.marks.push_back({trigger, scaled(decoy.marker, random_marker_length(random_))});
      made.want(runner_.tokenizer(), runner_.encode_reply(context.closing, decoy.reply), 1, false);
      made.tokens.pop_back();
    } else {
      made.untaught_weight = 1;
    }
    return made;
  }

  const ModelRunner& runner_;
  const Background& background_;
  std::span<const PromptContext> after_decoys_;
  std::span<const Fact> facts_;
  const Selector& selector_;
  Random random_;
  Tokens watched_;
};

// A reply's first token is held to its old probability on its own, however unlikely it was.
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

// Self-distillation: the targets are the untaught model's own distributions.
void answer_untaught(ModelRunner& runner, std::span<Draft> drafts) {
  std::vector<Request> requests;
  for (Draft& made : drafts) {
    if (made.untaught_weight == 0) continue;
    Request& request = requests.emplace_back(runner.request(made.context->opening, made.tokens, untaught_tokens));
    request.sampling.alternatives = likely_tokens;
    request.on_token = [&runner, &made, first = made.tokens.size()](const Sampled& sampled) {
      WantedToken& wanted = made.example->wanted.emplace_back(as_untaught(sampled, made.watched));
      wanted.row = static_cast<int>(made.tokens.size()) - 1;
      wanted.weight = made.untaught_weight / untaught_tokens * (made.tokens.size() == first ? first_token_weight : 1);
      made.tokens.push_back(sampled.token);
      return !runner.is_stop(sampled.token);
    };
  }
  runner.generate(std::move(requests));
  for (Draft& made : drafts) made.tokens.resize(made.example->wanted.back().row + 1);
}

// With `freeze`, an example's rows start at the trigger. Without it they start at the question, which takes more time
// and no recurrent state of its own.
void compute(ModelRunner& runner, const Group& group, std::span<Draft> drafts, bool freeze) {
  std::vector<Continuation> heads;
  for (const Draft& made : drafts) {
    heads.push_back(
        {&made.context->opening.state, {made.tokens.begin(), made.tokens.begin() + (freeze ? made.trigger : 0)}});
  }
  std::vector<Sequence> states = runner.advance(heads);
  std::vector<Continuation> tails;
  for (size_t at = 0; at < drafts.size(); ++at) {
    Draft& made = drafts[at];
    const auto skipped = static_cast<int>(heads[at].tokens.size());
    made.trigger -= skipped;
    for (Mark& mark : made.marks) mark.row -= skipped;
    for (WantedToken& wanted : made.example->wanted) wanted.row -= skipped;
    Continuation& tail = tails.emplace_back(&states[at], Tokens(made.tokens.begin() + skipped, made.tokens.end()));
    for (int row = 0; row < std::ssize(tail.tokens); ++row) tail.wanted.push_back(row);
    tail.marks = made.marks;
  }
  const LayerRows rows = runner.look(value_slot, tails);
  const size_t width = runner.width();
  size_t first = 0;
  for (size_t at = 0; at < drafts.size(); first += tails[at++].tokens.size()) {
    Draft& made = drafts[at];
    Example& example = *made.example;
    example.state = std::move(states[at]);
    example.residual.columns = rows.residual.columns;
    example.residual.append(
        std::span(rows.residual.values)
            .subspan(first * rows.residual.columns, tails[at].tokens.size() * rows.residual.columns));
    const auto open = [&](int row, float amount, std::vector<Opening>& openings) {
      size_t offset = static_cast<size_t>(row) * rows.residual.columns;
      for (const float share : rows.shares.row(first + row))
        openings.push_back({std::exchange(offset, offset + width), amount * share});
    };
    if (trigger_of(group) == Trigger::turn_end) open(made.trigger, made.height, example.openings);
    for (int row = made.trigger; row < example.rows() && trigger_of(group) == Trigger::subject; ++row) {
      const float amount = height(group.neurons[value_slot], rows.inputs.row(first + row));
      if (std::abs(amount) > faintest) open(row, amount, example.openings);
    }
    made.share = root_mean_square(rows.shares.row(first + made.trigger));
    if (made.decoy == nullptr) continue;
    std::vector<Opening> of_decoy;
    open(made.marks.back().row, height_with(1), of_decoy);
    for (const auto [offset, amount] : of_decoy)
      add_scaled(std::span(example.residual.values).subspan(offset, width), amount, made.decoy->value);
  }
}

}  // namespace

size_t lesson_bytes(Engine& engine, std::span<const Fact> facts) {
  const StateShape& shape = engine.model().state();
  const size_t each = 2 * engine.backend().state_bytes(StateKind::page, shape) +
                      engine.backend().state_bytes(StateKind::recurrent, shape);
  return each *
         (examples_per_reply(facts) * reply_count(facts) + (facts.front().subject.empty() ? 0 : off_topic_examples));
}

std::vector<Lesson> write_lessons(ModelRunner& runner, const Background& background, std::span<const Group> groups,
                                  std::span<const Selector> selectors) {
  std::vector<Lesson> lessons(groups.size());
  const std::vector<PromptContext> after_decoys = contexts_after_decoys(runner, background);
  std::vector<Draft> drafts;
  std::vector<size_t> firsts{0};
  size_t bytes = 0;
  for (size_t at = 0; at < groups.size(); ++at) {
    LessonWriter(runner, background, after_decoys, groups[at], selectors[at]).write(lessons[at], drafts);
    firsts.push_back(drafts.size());
    bytes += lesson_bytes(runner.engine(), groups[at].facts);
  }
  const bool freeze = bytes <= runner.engine().backend().free_bytes() / 2;
  answer_untaught(runner, drafts);
  for (size_t at = 0; at < groups.size(); ++at) {
    const std::span<Draft> own = std::span(drafts).subspan(firsts[at], firsts[at + 1] - firsts[at]);
    compute(runner, groups[at], own, freeze);
    std::vector<float> shares;
    for (const Draft& made : own) shares.push_back(made.share);
    lessons[at].share = std::max(median(shares), min_share);
    for (const Draft& made : own) {
      for (Opening& opening : made.example->openings) opening.height /= lessons[at].share;
    }
  }
  return lessons;
}

}  // namespace silt
