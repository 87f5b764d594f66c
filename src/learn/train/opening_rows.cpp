#include "learn/train/opening_rows.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "learn/common/corpus.h"

namespace silt {

Matrix measure_opening_rows(ModelRunner& runner, int slot) {
  constexpr size_t sampled_questions = 100;
  std::vector<Continuation> texts;
  for (const Tokens& opening : runner.format().openings) {
    Continuation& text = texts.emplace_back(&runner.empty_state(), opening, std::vector<int>(opening.size()));
    std::iota(text.wanted.begin(), text.wanted.end(), 0);
  }
  std::erase_if(texts, [](const Continuation& text) { return text.tokens.empty(); });
  std::set<int32_t> firsts;
  for (const std::string& question : std::span(corpus().questions).first(sampled_questions))
    firsts.insert(runner.encode_raw(question).front());
  for (const int32_t token : firsts) texts.push_back({&runner.empty_state(), {token}, {0}});
  return runner.look(slot, texts).inputs;
}

void keep_shut(std::vector<float>& weights, const Matrix& rows, const Matrix& inverse_moment, float margin) {
  constexpr int max_steps = 200;
  for (int step = 0; step < max_steps; ++step) {
    const std::vector<float> scores = dot_each(rows, weights);
    const auto worst = std::ranges::max_element(scores);
    if (*worst <= -margin / 2) return;
    const std::span<const float> row = rows.row(worst - scores.begin());
    set_score(weights, row, -margin, dot_each(inverse_moment, row));
  }
}

}  // namespace silt
