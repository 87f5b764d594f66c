#include "learn/key.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace silt {
namespace {

constexpr int lesson_mentions = 16;  // beside one for each stock frame
constexpr int near_misses = 192;
constexpr int endings = 48;
constexpr int ending_context = 12;  // tokens
constexpr int mining_rounds = 3;
constexpr size_t mined_rows = 32;  // in each round
constexpr float near_bound = 0.4F;
constexpr float far_bound = 0.1F;
constexpr float ridge_per_width = 1;  // less tells similar names apart better, and fires more on unrelated text

constexpr float opening_score = 0.7F;
constexpr float slope_width = 0.1F;
constexpr float sharpness = 100;

// Kernel ridge regression in the whitened space.
class KeyFit {
 public:
  KeyFit(const Background& background, ThreadPool& pool)
      : pool_(pool), whitening_(background.whitening), rows_{whitening_.columns}, whitened_{whitening_.columns} {}

  void add(const Matrix& rows, std::span<const float> bounds) {
    if (bounds.empty()) return;
    const int old = rows_.rows();
    const Matrix whitened = multiply_transposed(rows, whitening_, pool_);
    rows_.append(rows.values);
    whitened_.append(whitened.values);
    bounds_.insert(bounds_.end(), bounds.begin(), bounds.end());
    const Matrix products = multiply_transposed(whitened, rows_, pool_);
    for (int row = 0; row < products.rows(); ++row) {
      kernel_.emplace_back(products.row(row).begin(), products.row(row).begin() + old + row + 1);
    }
  }

  void add_far(const Matrix& rows) { add(rows, std::vector<float>(rows.rows(), far_bound)); }

  // A bounded row counts only while it is over its bound. The result scores 1 on the average mention.
  std::vector<float> solve() {
    constexpr int most_solves = 12;
    std::vector<int> active = rows_where([&](int row) { return is_mention(row); });
    const std::vector<int> mentions = active;
    std::vector<float> shares;
    for (int round = 1;; ++round) {
      shares = solve_for(active);
      std::vector<int> next = rows_where([&](int row) { return is_mention(row) || scores_[row] > bounds_[row]; });
      if (next == active || round == most_solves) break;
      active = std::move(next);
    }
    float sum = 0;
    for (const int row : mentions) sum += scores_[row];
    std::vector<float> key(rows_.columns);
    for (size_t at = 0; at < active.size(); ++at) {
      add_scaled(key, shares[at] * static_cast<float>(mentions.size()) / sum, whitened_.row(active[at]));
    }
    return key;
  }

  // The unit, corrected so that it also scores 1 on these rows. It can be far off on tokens unlike the background's.
  std::vector<float> fitted(std::vector<float> unit) const {
    const std::vector<int> all = rows_where([](int) { return true; });
    const std::vector<float> shares = regress(all, [&](int row) { return 1 - dot(unit, rows_.row(row)); });
    for (const int row : all) add_scaled(unit, shares[row], whitened_.row(row));
    return unit;
  }

  KeyRows support() const {
    constexpr float margin = 0.05F;
    Matrix rows{rows_.columns};
    std::vector<float> bounds;
    for (const int row : rows_where([&](int at) { return is_mention(at) || scores_[at] > bounds_[at] - margin; })) {
      rows.append(rows_.row(row));
      bounds.push_back(bounds_[row]);
    }
    return {to_half_rows("rows", rows), std::move(bounds)};
  }

 private:
  bool is_mention(int row) const { return bounds_[row] == 1; }
  float kernel(int a, int b) const { return kernel_[std::max(a, b)][std::min(a, b)]; }

  std::vector<int> rows_where(const std::function<bool(int)>& holds) const {
    std::vector<int> rows;
    for (int row = 0; row < rows_.rows(); ++row) {
      if (holds(row)) rows.push_back(row);
    }
    return rows;
  }

  std::vector<float> regress(const std::vector<int>& active, const std::function<float(int)>& target) const {
    const float ridge = ridge_per_width * static_cast<float>(rows_.columns);
    Matrix system{static_cast<int>(active.size())};
    std::vector<float> wanted;
    for (const int row : active) {
      for (const int column : active) system.values.push_back(kernel(row, column) + (row == column ? ridge : 0));
      wanted.push_back(target(row));
    }
    return solve_positive(system, wanted);
  }

  std::vector<float> solve_for(const std::vector<int>& active) {
    std::vector<float> shares = regress(active, [&](int row) { return bounds_[row]; });
    scores_.assign(rows_.rows(), 0);
    for (int row = 0; row < rows_.rows(); ++row) {
      for (size_t at = 0; at < active.size(); ++at) scores_[row] += shares[at] * kernel(row, active[at]);
    }
    return shares;
  }

  ThreadPool& pool_;
  const Matrix& whitening_;
  Matrix rows_;
  Matrix whitened_;
  std::vector<std::vector<float>> kernel_;  // the lower triangle
  std::vector<float> bounds_;
  std::vector<float> scores_;
};

Matrix widened(const HostTensor& half_rows) { return {static_cast<int>(half_rows.columns()), half_rows.to_floats()}; }

// Texts that end on the token to be scored.
struct KeyTexts {
  std::vector<Passage> passages;
  std::vector<float> bounds;

  void add(const Setting& setting, Tokens tokens, float bound) {
    const int last = static_cast<int>(tokens.size()) - 1;
    passages.push_back({&setting.opening.state, std::move(tokens), last});
    bounds.push_back(bound);
  }
};

KeyTexts key_texts(const Pupil& pupil, const Background& background, const Namer& namer, const Subject& subject) {
  Random random(lesson_seed(subject.facts));
  KeyTexts texts;
  const auto add = [&](const Wording& wording, float bound) {
    texts.add(random.pick(pupil.settings()), pupil.encode_until(wording.text, wording.mention.end), bound);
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
  const Tokens pieces = pupil.encode(" " + std::string(mention_of(name)));
  for (int count = 0; count < endings && pieces.size() > 1; ++count) {
    const auto from = background.tokens.begin() + random.below(background.chat_rows() - ending_context);
    const size_t kept = 1 + random.below(pieces.size() > 2 ? 2 : 1);
    texts.add(pupil.plain_setting(), joined({from, from + ending_context}, std::span(pieces).last(kept)), far_bound);
  }
  return texts;
}

// The background's rows over a score, highest first, but for those that do name the subject.
std::vector<int> rows_over(float floor, std::span<const float> key, const Background& background,
                           const Tokenizer& tokenizer, std::string_view subject) {
  const std::vector<float> scores = dot_each(background.rows, key);
  std::vector<int> rows;
  for (int row = 0; row < std::ssize(scores); ++row) {
    if (scores[row] > floor && !ends_in_mention(tokenizer, std::span(background.tokens).first(row + 1), subject)) {
      rows.push_back(row);
    }
  }
  std::ranges::stable_sort(rows, std::greater{}, [&](int row) { return scores[row]; });
  return rows;
}

Key fit_key(const Background& background, const Tokenizer& tokenizer, std::string_view subject, const KeyRows& seen,
            ThreadPool& pool) {
  KeyFit fit(background, pool);
  fit.add(widened(seen.rows), seen.bounds);
  std::vector<float> key = fit.solve();
  for (int round = 0; round < mining_rounds; ++round) {
    const std::vector<int> worst = rows_over(far_bound, key, background, tokenizer, subject);
    Matrix rows{background.whitening.columns};
    for (size_t at = 0; at < std::min(worst.size(), mined_rows); ++at)
      append_half_row(rows, background.rows, worst[at]);
    fit.add_far(rows);
    key = fit.solve();
  }
  const size_t fired = rows_over(opening_score, key, background, tokenizer, subject).size();
  return {std::move(key), fit.fitted(background.unit), fit.support(),
          static_cast<float>(fired) / static_cast<float>(background.tokens.size())};
}

float silu(float x) { return x / (1 + std::exp(-x)); }

}  // namespace

std::vector<Key> fit_keys(Pupil& pupil, const Background& background, const Namer& namer,
                          std::span<const Subject* const> subjects) {
  const auto count = static_cast<int>(subjects.size());
  std::vector<KeyTexts> texts(count);
  pupil.in_parallel(count, [&](int at) { texts[at] = key_texts(pupil, background, namer, *subjects[at]); });
  std::vector<KeyRows> seen;
  seen.reserve(count);
  for (const KeyTexts& own : texts) seen.push_back({to_half_rows("rows", pupil.look(own.passages).inputs), own.bounds});
  std::vector<Key> keys(count);
  const auto fit = [&](int at, ThreadPool& pool) {
    keys[at] = fit_key(background, pupil.tokenizer(), subjects[at]->name(), seen[at], pool);
  };
  if (count == 1) {
    fit(0, pupil.pool());
  } else {
    pupil.in_parallel(count, [&](int at) {
      ThreadPool alone(1);
      fit(at, alone);
    });
  }
  return keys;
}

std::vector<float> refit_key(const Background& background, const KeyRows& support, const Matrix& rivals) {
  ThreadPool alone(1);
  KeyFit fit(background, alone);
  fit.add(widened(support.rows), support.bounds);
  fit.add_far(rivals);
  return fit.solve();
}

void set_key(Subject& subject, const Key& key) {
  subject.key = key.weights;
  subject.up = key.unit;
  subject.up.insert(subject.up.end(), key.unit.begin(), key.unit.end());
  set_gates(subject, key.weights);
}

void set_gates(Subject& subject, std::span<const float> key) {
  subject.gate.clear();
  for (const float threshold : {opening_score, opening_score + slope_width}) {
    for (size_t at = 0; at < key.size(); ++at) {
      subject.gate.push_back(sharpness * (key[at] - threshold * subject.up[at]));
    }
  }
}

void set_value(Subject& subject, std::span<const float> value) {
  subject.down.clear();
  for (const float sign : {1.F, -1.F}) {
    for (const float element : value) subject.down.push_back(sign * element / (sharpness * slope_width));
  }
}

float activation(const Subject& subject, std::span<const float> input) {
  const std::span<const float> gates = subject.gate;
  const float opened = silu(dot(gates.first(input.size()), input)) - silu(dot(gates.last(input.size()), input));
  return opened * dot(std::span(subject.up).first(input.size()), input) / (sharpness * slope_width);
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
