#include "learn/train/router_rows.h"

#include <algorithm>
#include <cmath>

#include "learn/common/corpus.h"
#include "learn/common/grouping.h"
#include "learn/common/recipe.h"
#include "learn/common/wordings.h"
#include "learn/train/packed_chat.h"
#include "text/words.h"

namespace silt {
namespace {

constexpr size_t longest_own_system = 160;  // tokens
constexpr size_t longest_history_reply = 48;

enum class RowKind : uint8_t { plain, accepted, word, refused, spliced, unrelated, relation, swapped };

float refusal_weight(RowKind kind) {
  return kind == RowKind::spliced     ? recipe::spliced_weight
         : kind == RowKind::unrelated ? recipe::unrelated_weight
         : kind == RowKind::relation  ? recipe::relation_weight
         : kind == RowKind::swapped   ? recipe::swapped_weight
                                      : 1;
}

// A question after one of the conversations that all groups share.
struct SharedRow {
  size_t context;
  Tokens tokens;  // up to its trigger
  RowKind kind;
};

struct RouterTexts {
  std::vector<SharedRow> shared;
  std::vector<Continuation> texts;
  std::vector<RowKind> kinds;  // by wanted row
};

class TextWriter {
 public:
  TextWriter(const ModelRunner& runner, const Group& group)
      : runner_(runner), facts_(group.facts), random_(mix(group_seed(group.facts), 1)) {}

  RouterTexts write(WantedRows wanted) && {
    for (size_t at = 0; at < static_cast<size_t>(recipe::plain_rows); ++at) {
      const Fact& fact = facts_[at % facts_.size()];
      const std::vector<std::string_view> questions = lesson_questions(fact);
      const bool is_cloze = !fact.is_row() && at % 4 == 3;
      add_alone(is_cloze ? cloze_question(fact, random_) : questions[at / facts_.size() % questions.size()],
                fact.subject, RowKind::plain, runner_.plain_context());
    }
    if (wanted == WantedRows::all) facts_.front().subject.empty() ? write_turns() : write_mentions();
    return std::move(made_);
  }

 private:
  struct Turn {
    std::string question;
    RowKind kind;
  };

  // What the user gave counts for more than what the model wrote, and its likeliest questions for more than the rest.
  std::string own_question(const Fact& fact) {
    const size_t given = fact.asked.size() + (fact.is_row() ? 1 : 0);
    if (given > 0 && random_.chance(0.25F)) return fact.questions[random_.below(given)];
    const std::vector<std::string_view> questions = lesson_questions(fact);
    const auto at = static_cast<size_t>(std::pow(random_.fraction(), 1.5F) * static_cast<float>(questions.size()));
    return std::string(questions[std::min(at, questions.size() - 1)]);
  }

  void add_alone(std::string_view question, std::string_view subject, RowKind kind, const PromptContext& context) {
    Asked asked = tokenize_question(runner_, question, subject, context.closing.tokens);
    asked.tokens.resize(asked.trigger + 1);
    made_.texts.push_back({&context.opening.state, std::move(asked.tokens), {asked.trigger}});
    made_.kinds.push_back(kind);
  }

  void add_mention(const std::string& before, const std::string& name, RowKind kind) {
    const PromptContext& context = random_.chance(0.4F) ? runner_.plain_context() : random_.pick(runner_.contexts());
    Tokens tokens = runner_.encode(before + name);
    const int last = static_cast<int>(tokens.size()) - 1;
    made_.texts.push_back({&context.opening.state, std::move(tokens), {last}});
    made_.kinds.push_back(kind);
  }

  std::string lead_in(const Fact& fact) {
    if (random_.chance(0.4F)) return random_.chance(0.1F) ? "" : random_.pick(corpus().frames).before;
    const std::string question = own_question(fact);
    const std::optional<Place> mention = find_phrase(question, fact.subject);
    return mention ? question.substr(0, mention->begin) : "";
  }

  void write_mentions() {
    for (int count = 0; count < recipe::mention_rows + recipe::near_miss_rows; ++count) {
      const Fact& fact = random_.pick(facts_);
      const bool is_own = count < recipe::mention_rows;
      const std::string before = lead_in(fact);
      std::string name = is_own ? fact.subject : near_miss(fact.subject, random_);
      const float style = random_.fraction();
      if (is_own && style > 0.65F) name = with_slip(name, random_);
      const RowKind kind = is_own ? RowKind::accepted : RowKind::refused;
      style < 0.3F ? add_mention(fold_case(before), fold_case(name), kind) : add_mention(before, name, kind);
    }
  }

  std::string likely_name(std::string_view whole) {
    const std::string phrase = key_phrase(whole, random_);
    return phrase.empty() || is_capitalised(phrase) ? phrase : key_phrase(whole, random_);
  }

  std::vector<Turn> own_turns() {
    std::vector<Turn> turns;
    const auto add = [&](int count, RowKind kind, const auto& word) {
      for (int done = 0; done < count; ++done) turns.push_back({noised(word(random_.pick(facts_)), random_), kind});
    };
    add(recipe::varied_rows, RowKind::accepted, [&](const Fact& fact) {
      const std::string question = own_question(fact);
      return !fact.is_row() && random_.chance(0.6F) ? with_other_name(question, fact, random_) : question;
    });
    add(recipe::keyword_rows, RowKind::accepted,
        [&](const Fact& fact) { return fact.is_row() ? own_question(fact) : keyword_question(fact, random_); });
    add(recipe::cloze_rows, RowKind::accepted, [&](const Fact& fact) {
      if (fact.is_row()) return own_question(fact);
      const std::string question = cloze_question(fact, random_);
      return random_.chance(0.5F) ? with_other_name(question, fact, random_) : question;
    });
    const std::vector<const Frame*> relations = other_relations(facts_);
    size_t asked = 0;  // stratified: each relation in turn, and first on the name that the fact is likely about
    add(relations.empty() ? 0 : recipe::relation_rows, RowKind::relation, [&](const Fact& fact) {
      std::string name = asked < relations.size() ? first_full_name(fact.before + "\n" + fact.text) : "";
      if (name.empty()) name = likely_name(fact.before.empty() || random_.chance(0.5F) ? fact.text : fact.before);
      return relations[asked++ % relations.size()]->around(name);
    });
    add(recipe::spliced_rows, RowKind::spliced, [&](const Fact& fact) {
      const std::string name = key_phrase(random_.chance(0.5F) ? fact.text : own_question(fact), random_);
      return spliced_question(fact, name, random_);
    });
    add(recipe::unrelated_rows, RowKind::unrelated,
        [&](const Fact& fact) { return random_.pick(fact.unrelated.empty() ? corpus().questions : fact.unrelated); });
    add(recipe::swapped_rows, RowKind::swapped, [&](const Fact& fact) {
      const std::string question = with_other_name(own_question(fact), fact, random_);
      const auto swap = random_.chance(0.3F) ? swapped_question : question_on_strangers;
      const std::string swapped = swap(question, fact.text + " " + fact.before, random_);
      return swapped.empty() ? random_.pick(corpus().questions) : swapped;
    });
    random_.shuffle(turns);
    return turns;
  }

  void want(PackedChat& talk, std::optional<int> row, RowKind kind) {
    if (!row) return;
    talk.want(*row);
    made_.kinds.push_back(kind);
  }

  void write_words() {
    constexpr int talks = 16;
    const Tokens reply = runner_.encode(reply_within(facts_, facts_.front()));
    for (int count = 0; count < talks; ++count) {
      PackedChat talk = count % 3 == 2 ? PackedChat(runner_, random_, 32) : PackedChat(runner_, random_);
      const int first = talk.rows();
      const int end = talk.ask(runner_.encode(noised(own_question(random_.pick(facts_)), random_)));
      const bool recites = count < 4 && talk.has_room(reply.size());
      const int last = recites ? talk.rows() + static_cast<int>(reply.size()) : end;
      if (recites) talk.reply(reply);
      for (int row = first; row < last; ++row) {
        if (row != end) want(talk, row, RowKind::word);
      }
      made_.texts.push_back(std::move(talk).finish());
    }
  }

  void write_turns() {
    write_words();
    Tokens recited = runner_.encode(reply_within(facts_, facts_.front()));
    recited.resize(std::min(recited.size(), longest_history_reply));
    const std::vector<Turn> turns = own_turns();
    for (size_t next = 0; next < turns.size();) {
      if (random_.chance(0.5F)) {
        const Turn& turn = turns[next++];
        Asked asked = tokenize_question(runner_, turn.question, "", runner_.format().after_question);
        asked.tokens.resize(asked.trigger + 1);
        made_.shared.push_back({random_.below(recipe::shared_contexts), std::move(asked.tokens), turn.kind});
        continue;
      }
      const bool is_plain = random_.chance(0.86F);
      PackedChat talk = is_plain ? PackedChat(runner_, random_) : PackedChat(runner_, random_, longest_own_system);
      for (size_t left = is_plain ? 1 : random_turns(random_); left > 0 && next < turns.size(); --left) {
        const Turn& turn = turns[next++];
        const Tokens question = runner_.encode(turn.question);
        const bool recites = turn.kind == RowKind::accepted && random_.chance(0.5F);
        const Tokens reply = recites ? recited : random_reply(runner_, random_);
        if (!talk.has_room(question.size() + reply.size())) break;
        want(talk, talk.ask(question), turn.kind);
        const std::optional<int> end = talk.reply(reply);
        if (recites && left > 1) want(talk, end, RowKind::refused);
      }
      made_.texts.push_back(std::move(talk).finish());
    }
    // The passage may also stand in the history or in the system prompt of a question on something else.
    for (int count = 0; count < recipe::follow_up_rows; ++count) {
      const Fact& fact = random_.pick(facts_);
      const bool in_system = count % 4 == 0;
      PackedChat talk(runner_, random_, in_system ? longest_own_system : 32,
                      in_system ? fact.text : std::string_view());
      if (in_system) {
        want(talk, talk.system_end(), RowKind::refused);
      } else {
        talk.ask(runner_.encode(own_question(fact)));
        want(talk, talk.reply(recited), RowKind::refused);
      }
      want(talk, talk.ask(runner_.encode(noised(random_.pick(corpus().questions), random_))), RowKind::refused);
      made_.texts.push_back(std::move(talk).finish());
    }
  }

  const ModelRunner& runner_;
  std::span<const Fact> facts_;
  Random random_;
  RouterTexts made_;
};

// Sorts a group's rows by their kind.
struct RowsByKind {
  std::array<Matrix, 4> rows;
  std::vector<float> refusal_weights;

  void add(std::span<const float> row, RowKind kind) {
    Matrix& own = rows[static_cast<size_t>(std::min(kind, RowKind::refused))];
    own.append(row);
    if (kind >= RowKind::refused) refusal_weights.push_back(refusal_weight(kind));
  }
};

// One conversation at a time, so that only one state is held.
void measure_shared(ModelRunner& runner, std::span<const RouterTexts> written, std::span<RowsByKind> measured) {
  for (size_t context = 0; context < static_cast<size_t>(recipe::shared_contexts); ++context) {
    std::vector<Continuation> texts;
    std::vector<std::pair<size_t, RowKind>> owners;
    for (size_t group = 0; group < written.size(); ++group) {
      for (const SharedRow& row : written[group].shared) {
        if (row.context != context) continue;
        texts.push_back({nullptr, row.tokens, {static_cast<int>(row.tokens.size()) - 1}});
        owners.emplace_back(group, row.kind);
      }
    }
    if (texts.empty()) continue;
    Random random(mix(hash("shared context"), context));
    const Sequence state = runner.state_for_routers(random_context(runner, random));
    for (Continuation& text : texts) text.after = &state;
    const Matrix rows = runner.look(router_slot, texts).inputs;
    for (int row = 0; row < rows.rows(); ++row) measured[owners[row].first].add(rows.row(row), owners[row].second);
  }
}

}  // namespace

std::vector<RouterRows> measure_router_rows(ModelRunner& runner, std::span<const Group* const> groups,
                                            WantedRows wanted) {
  std::vector<RouterTexts> written(groups.size());
  runner.in_parallel(static_cast<int>(groups.size()),
                     [&](int at) { written[at] = TextWriter(runner, *groups[at]).write(wanted); });
  std::vector<RowsByKind> sorted(groups.size());
  for (size_t at = 0; at < groups.size(); ++at) {
    sorted[at].rows.fill({runner.width()});
    const Matrix rows = runner.look(slot_of(trigger_of(*groups[at])), written[at].texts).inputs;
    for (int row = 0; row < rows.rows(); ++row) sorted[at].add(rows.row(row), written[at].kinds[row]);
  }
  measure_shared(runner, written, sorted);
  std::vector<RouterRows> measured;
  measured.reserve(groups.size());
  for (auto& [rows, weights] : sorted) {
    measured.push_back({to_half_rows("", rows[0]), to_half_rows("", rows[1]), to_half_rows("", rows[3]),
                        to_half_rows("", rows[2]), std::move(weights)});
  }
  return measured;
}

}  // namespace silt
