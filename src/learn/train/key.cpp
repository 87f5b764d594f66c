#include "learn/train/key.h"

#include <algorithm>
#include <cmath>

#include "pocket/neurons.h"

namespace silt {
namespace {

constexpr int lesson_mentions = 16;  // beside one for each stock frame
constexpr int whole_questions = 8;
constexpr int near_misses = 192;
constexpr int endings = 48;
constexpr int ending_context = 12;  // tokens
constexpr int mining_rounds = 3;
constexpr int shutting_rounds = 8;
constexpr size_t mined_rows = 32;  // in each round
constexpr float near_bound = 0.4F;
constexpr float far_bound = 0.1F;
constexpr float faint_unit = 1.F / 3;  // open neurons add the value times the square of the unit's score

Matrix widened(const HostTensor& half_rows) { return {static_cast<int>(half_rows.columns()), half_rows.to_floats()}; }

// Texts that end on the token to be scored.
struct KeyTexts {
  std::vector<Passage> passages;
  std::vector<float> bounds;

  void add(const PromptContext& setting, Tokens tokens, float bound) {
    const int last = static_cast<int>(tokens.size()) - 1;
    passages.push_back({&setting.opening.state, std::move(tokens), last});
    bounds.push_back(bound);
  }
};

KeyTexts key_texts(const ModelRunner& runner, const Background& background, const Namer& namer,
                   const Subject& subject) {
  Random random(lesson_seed(subject.facts));
  KeyTexts texts;
  const auto add = [&](const Wording& wording, float bound) {
    texts.add(random.pick(runner.settings()), runner.encode_until(wording.text, wording.mention.end), bound);
  };
  std::vector<Frame> own_frames;
  bool may_be_lower_case = false;  // a sentence's first letter says nothing about the name's
  for (const Fact& fact : subject.facts) {
    for (const std::string& question : lesson_questions(fact)) own_frames.push_back(frame_of(question, fact.subject));
    may_be_lower_case |= fact.reply.starts_with(fact.subject);
  }
  const std::string& name = subject.name();
  const auto spelling = [&] { return may_be_lower_case && random.chance(0.3F) ? uncapitalised(name) : name; };

  for (const Frame& frame : stock_frames()) add(varied(fill(frame, spelling()), random), 1);
  for (int count = 0; count < lesson_mentions; ++count) {
    const Fact& fact = random.pick(subject.facts);
    add(varied(wording_of(random.pick(lesson_questions(fact)), fact.subject), random), 1);
  }
  for (int count = 0; count < near_misses; ++count) {
    const Frame& frame = random.chance(0.5F) ? random.pick(own_frames) : random.pick(stock_frames());
    add(fill(frame, namer.near_miss(name, random)), near_bound);
  }
  const Tokens pieces = runner.encode(" " + std::string(mention_of(name)));
  for (int count = 0; count < endings && pieces.size() > 1; ++count) {
    const auto from = background.tokens.begin() + random.below(background.chat_rows() - ending_context);
    const size_t kept = 1 + random.below(pieces.size() > 2 ? 2 : 1);
    texts.add(runner.plain_setting(), joined({from, from + ending_context}, std::span(pieces).last(kept)), far_bound);
  }
  return texts;
}

// The rows of some of the lesson's questions up to the reply's start, where the model may be in a state that the
// background lacks. Those on which the key should fire are left out.
HostTensor question_rows(ModelRunner& runner, const Subject& subject) {
  Random random(mix(lesson_seed(subject.facts), 3));
  std::vector<Passage> passages;
  for (int count = 0; count < whole_questions; ++count) {
    const Fact& fact = subject.facts[count % subject.facts.size()];
    const Wording question = wording_of(random.pick(lesson_questions(fact)), fact.subject);
    const PromptContext& setting = count == 0 ? runner.plain_setting() : random.pick(runner.settings());
    const std::string text = (count % 2 == 0 ? question : varied(question, random)).text;
    passages.push_back({&setting.opening.state, joined(runner.encode(text), setting.closing)});
  }
  const Matrix inputs = runner.look(passages).inputs;
  Matrix kept{inputs.columns};
  int row = 0;
  for (const Passage& passage : passages) {
    for (size_t end = 1; end <= passage.tokens.size(); ++end, ++row) {
      if (!ends_in_mention(runner.tokenizer(), std::span(passage.tokens).first(end), subject.name())) {
        kept.append(inputs.row(row));
      }
    }
  }
  return to_half_rows("rows", kept);
}

// The background's rows over a score, highest first, but for those that do name the subject.
std::vector<int> rows_over(float floor, const std::vector<float>& scores, const Background& background,
                           const Tokenizer& tokenizer, std::string_view subject) {
  std::vector<int> rows;
  for (int row = 0; row < std::ssize(scores); ++row) {
    if (scores[row] > floor && !ends_in_mention(tokenizer, std::span(background.tokens).first(row + 1), subject)) {
      rows.push_back(row);
    }
  }
  std::ranges::stable_sort(rows, std::greater{}, [&](int row) { return scores[row]; });
  return rows;
}

void append_worst(Matrix& rows, const Background& background, const std::vector<int>& worst) {
  for (size_t at = 0; at < std::min(worst.size(), mined_rows); ++at) append_half_row(rows, background.rows, worst[at]);
}

// By how much the gate's threshold falls on a row where the unit has this score.
float shortfall(float unit_score) { return opening_score * std::max(0.F, 1 - unit_score); }

// For an unsteady unit: round by round, the key makes up for it where the gate is nearest to opening.
std::vector<float> shut_gate(KeyFit& fit, const Gating& start, const Background& background, const Tokenizer& tokenizer,
                             std::string_view subject, const Miner& miner) {
  std::vector<float> key(start.key.begin(), start.key.end());
  for (int round = 0; round < shutting_rounds; ++round) {
    Matrix rows = miner({key, start.unit});
    const std::vector<float> scores = gate_scores(background, background.rows, {key, start.unit});
    append_worst(rows, background, rows_over(clash_score, scores, background, tokenizer, subject));
    if (rows.rows() == 0) break;
    std::vector<float> bounds(rows.rows());
    for (int row = 0; row < rows.rows(); ++row) bounds[row] = near_bound - shortfall(dot(start.unit, rows.row(row)));
    fit.add(rows, bounds);
    key = fit.solve();
  }
  return key;
}

Key fit_key(const Background& background, const Tokenizer& tokenizer, std::string_view subject, const KeyRows& seen,
            const HostTensor& questions, ThreadPool& pool) {
  KeyFit fit(background.whitening, pool);
  fit.add(widened(seen.rows), seen.bounds);
  std::vector<float> key = fit.solve();
  for (int round = 0; round < mining_rounds; ++round) {
    Matrix rows{background.whitening.columns};
    append_worst(rows, background,
                 rows_over(far_bound, dot_each(background.rows, key), background, tokenizer, subject));
    fit.add(rows, far_bound);
    key = fit.solve();
  }
  std::vector<float> unit = fit.fitted(background.unit);
  if (!background.is_steady) {
    key = shut_gate(fit, {key, unit}, background, tokenizer, subject, [&](const Gating& gating) {
      Matrix rows{background.whitening.columns};
      const std::vector<float> scores = gate_scores(background, questions, gating);
      for (int row = 0; row < std::ssize(scores); ++row) {
        if (scores[row] > clash_score) append_half_row(rows, questions, row);
      }
      return rows;
    });
  }
  const std::vector<float> scores = gate_scores(background, background.rows, {key, unit});
  const size_t fired = rows_over(opening_score, scores, background, tokenizer, subject).size();
  return {std::move(key), std::move(unit), fit.support(),
          static_cast<float>(fired) / static_cast<float>(background.tokens.size())};
}

}  // namespace

std::vector<Key> fit_keys(ModelRunner& runner, const Background& background, const Namer& namer,
                          std::span<const Subject* const> subjects) {
  const auto count = static_cast<int>(subjects.size());
  std::vector<KeyTexts> texts(count);
  runner.in_parallel(count, [&](int at) { texts[at] = key_texts(runner, background, namer, *subjects[at]); });
  std::vector<KeyRows> seen;
  seen.reserve(count);
  for (const KeyTexts& own : texts)
    seen.push_back({to_half_rows("rows", runner.look(own.passages).inputs), own.bounds});
  std::vector<HostTensor> questions(count);
  for (int at = 0; at < count && !background.is_steady; ++at) questions[at] = question_rows(runner, *subjects[at]);
  std::vector<Key> keys(count);
  const auto fit = [&](int at, ThreadPool& pool) {
    keys[at] = fit_key(background, runner.tokenizer(), subjects[at]->name(), seen[at], questions[at], pool);
  };
  if (count == 1) {
    fit(0, runner.pool());
  } else {
    runner.in_parallel(count, [&](int at) {
      ThreadPool alone(1);
      fit(at, alone);
    });
  }
  return keys;
}

std::vector<float> gate_scores(const Background& background, const HostTensor& half_rows, const Gating& gating) {
  std::vector<float> scores = dot_each(half_rows, gating.key);
  if (background.is_steady) return scores;
  const std::vector<float> units = dot_each(half_rows, gating.unit);
  for (size_t row = 0; row < scores.size(); ++row) {
    scores[row] = std::abs(units[row]) < faint_unit ? 0 : scores[row] + shortfall(units[row]);
  }
  return scores;
}

std::vector<float> refit_key(const Background& background, const Tokenizer& tokenizer, const Subject& subject,
                             const KeyRows& support, const Miner& rivals) {
  ThreadPool alone(1);
  KeyFit fit(background.whitening, alone);
  fit.add(widened(support.rows), support.bounds);
  if (!background.is_steady) return shut_gate(fit, gating_of(subject), background, tokenizer, subject.name(), rivals);
  fit.add(rivals(gating_of(subject)), far_bound);
  return fit.solve();
}

bool ends_in_mention(const Tokenizer& tokenizer, std::span<const int32_t> tokens, std::string_view subject) {
  const std::string_view mention = mention_of(subject);
  std::string tail;
  for (size_t left = tokens.size(); left > 0 && tail.size() <= mention.size(); --left) {
    tail.insert(0, tokenizer.bytes(tokens[left - 1]));
  }
  if (tail.size() > mention.size()) tail.erase(0, tail.size() - mention.size() - 1);
  const std::optional<Place> place = find_phrase(tail, mention);
  return place && place->end == tail.size();
}

}  // namespace silt
