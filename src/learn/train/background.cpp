#include "learn/train/background.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/system.h"
#include "learn/common/corpus.h"
#include "learn/common/recipe.h"
#include "learn/common/wordings.h"
#include "learn/train/decoys.h"
#include "learn/train/marker.h"
#include "learn/train/opening_rows.h"
#include "learn/train/packed_chat.h"
#include "learn/train/tensor_cache.h"

namespace silt {
namespace {

constexpr std::string_view phase = "preparing the model, once";
constexpr size_t longest_system = 700;  // tokens

// A conversation whose wanted rows are of two kinds.
struct Sample {
  Continuation text;
  std::vector<bool> is_turn_end;
  std::vector<int> other_ends;  // rows that end a system prompt or a reply
};

// All of `ends` are wanted, and some of the other rows, except for the ends of replies in `passed_over`.
Sample sample_of(PackedChat talk, std::span<const int> ends, std::span<const int> passed_over, Random& random,
                 float word_chance) {
  Sample sample;
  for (int row = 0; row <= ends.back(); ++row) {
    const bool is_end = std::ranges::binary_search(ends, row);
    if (!is_end && (!random.chance(word_chance) || std::ranges::count(passed_over, row) > 0)) continue;
    talk.want(row);
    sample.is_turn_end.push_back(is_end);
  }
  sample.text = std::move(talk).finish();
  return sample;
}

// Now and then a user pastes a document, as a tool's result would be.
std::vector<Sample> draw_samples(const ModelRunner& runner, size_t questions, float plain_share, float word_chance,
                                 uint64_t seed) {
  Random random(seed);
  std::vector<Sample> samples;
  for (const Tokens& opening : runner.format().openings) {  // with the template's own system prompt
    const auto end = std::ranges::find_first_of(opening, runner.format().end_of_reply);
    const auto row = static_cast<int>(end - opening.begin());
    if (end != opening.end()) samples.push_back({{&runner.empty_state(), opening, {row}}, {true}, {row}});
  }
  for (size_t next = 0; next < questions;) {
    const bool is_plain = random.chance(plain_share);
    PackedChat talk = is_plain ? PackedChat(runner, random) : PackedChat(runner, random, longest_system);
    std::vector<int> ends;
    std::vector<int> passed_over;
    if (talk.system_end()) ends.push_back(*talk.system_end());
    std::vector<int> others = ends;
    for (size_t left = is_plain ? 1 : random_turns(random); left > 0 && next < questions; --left) {
      const std::string pasted = !is_plain && random.chance(0.04F) ? random.pick(corpus().documents) + "\n\n" : "";
      const bool asks = pasted.empty() || random.chance(0.5F);
      const Tokens question = runner.encode(pasted + (asks ? noised(corpus().questions[next], random) : ""));
      const Tokens reply = random_reply(runner, random);
      if (!talk.has_room(question.size() + reply.size())) break;
      ++next;
      ends.push_back(talk.ask(question));
      const std::optional<int> end = talk.reply(reply);
      if (end) (left > 1 && random.chance(0.3F) ? ends : passed_over).push_back(*end);
      if (end) others.push_back(*end);
    }
    if (ends.empty()) continue;
    samples.push_back(sample_of(std::move(talk), ends, passed_over, random, is_plain ? word_chance : word_chance / 2));
    samples.back().other_ends = std::move(others);
  }
  return samples;
}

struct SortedRows {
  HostTensor turn_ends;
  HostTensor words;
  HostTensor other_ends;
  float share = 0;             // these are medians
  float length = 0;            // of the residual
  std::vector<float> end_sum;  // of the residual's streams at the ends of turns
};

SortedRows measure_rows(ModelRunner& runner, int slot, std::span<const Sample> samples,
                        const std::function<void(size_t)>& report) {
  constexpr size_t part_size = 256;
  std::array<std::vector<std::byte>, 3> bytes;
  std::vector<float> shares;
  std::vector<float> lengths;
  std::vector<float> end_sum(runner.width());
  for (size_t done = 0; done < samples.size(); done += part_size) {
    report(done);
    std::vector<Continuation> texts;
    std::vector<bool> is_end;
    std::vector<bool> is_other;
    for (const Sample& sample : samples.subspan(done, std::min(part_size, samples.size() - done))) {
      texts.push_back(sample.text);
      for (const int row : sample.text.wanted) is_other.push_back(std::ranges::count(sample.other_ends, row) > 0);
      is_end.insert(is_end.end(), sample.is_turn_end.begin(), sample.is_turn_end.end());
    }
    const LayerRows rows = runner.look(slot, texts);
    const HostTensor half = to_half_rows("", rows.inputs);
    for (int row = 0; row < rows.inputs.rows(); ++row) {
      std::vector<std::byte>& kind = bytes[is_end[row] ? 0 : 1];
      kind.insert(kind.end(), half.row(row), half.row(row) + half.row_bytes());
      if (is_other[row]) bytes[2].insert(bytes[2].end(), half.row(row), half.row(row) + half.row_bytes());
      shares.push_back(root_mean_square(rows.shares.row(row)));
      if (slot != value_slot) continue;
      const std::span<const float> streams = rows.residual.row(row);
      lengths.push_back(root_mean_square(streams) * std::sqrt(static_cast<float>(runner.width())));
      for (size_t first = 0; first < streams.size() && is_end[row]; first += end_sum.size())
        add_scaled(end_sum, 1, streams.subspan(first, end_sum.size()));
    }
  }
  const auto tensor = [&](std::vector<std::byte>& kind) {
    const auto count = static_cast<int64_t>(kind.size() / sizeof(uint16_t) / runner.width());
    return make_tensor("", Type::bf16, {count, runner.width()}, std::move(kind));
  };
  return {tensor(bytes[0]), tensor(bytes[1]), tensor(bytes[2]), median(shares), median(lengths), std::move(end_sum)};
}

// The terms of a least-squares problem: each kind of row with a weight and a target.
struct Moments {
  Matrix second;
  std::vector<float> mean;

  Moments(const HostTensor& rows, ThreadPool& pool) : second(second_moment(rows, pool)), mean(mean_row(rows)) {}
  float variance() const { return trace(second) - dot(mean, mean); }
};

struct Term {
  const Moments& rows;
  float weight;
  float target = 0;
};

Matrix mixed(std::initializer_list<Term> terms, float ridge) {
  const int width = terms.begin()->rows.second.columns;
  Matrix sum{width, std::vector<float>(static_cast<size_t>(width) * width)};
  for (const Term& term : terms) add_scaled(sum.values, term.weight, term.rows.second.values);
  add_to_diagonal(sum, ridge / static_cast<float>(width));
  return sum;
}

std::vector<float> regress(std::initializer_list<Term> terms, float ridge) {
  std::vector<float> wanted(terms.begin()->rows.mean.size());
  for (const Term& term : terms) add_scaled(wanted, term.weight * term.target, term.rows.mean);
  return solve_positive(mixed(terms, ridge), wanted);
}

// The same under the constraint that `row` scores at least `least`.
std::vector<float> regress(std::initializer_list<Term> terms, float ridge, std::span<const float> row, float least) {
  std::vector<float> weights = regress(terms, ridge);
  if (dot(weights, row) < least) set_score(weights, row, least, solve_positive(mixed(terms, ridge), row));
  return weights;
}

RouterPrior turn_end_prior(const Moments& ends, const Moments& words, ThreadPool& pool) {
  constexpr float veto_word_weight =
      3e-4F;  // the veto is multiplied a hundredfold, so its noise at turn ends counts most
  const float ridge = recipe::shrinkage * ends.variance();
  const float weight = recipe::word_share * ends.variance() / trace(words.second);
  return {invert_positive(mixed({{ends, 1}, {words, weight}}, ridge), pool), ends.mean,
          regress({{ends, 1, 1}, {words, weight, 1}}, ridge),
          regress({{ends, 1, 0}, {words, veto_word_weight, 1}}, 1e-5F * trace(words.second))};
}

RouterPrior subject_prior(const Moments& ends, const Moments& words, ThreadPool& pool) {
  const float ridge = recipe::word_shrinkage * trace(words.second);
  return {invert_positive(mixed({{ends, 0.05F}, {words, 1}}, ridge), pool), words.mean,
          regress({{ends, 0.05F, 1}, {words, 1, 1}}, ridge / 10), std::vector<float>(ends.mean.size())};
}

// A random marker at the end of some questions.
SortedRows measure_marked(ModelRunner& runner, std::span<const Sample> samples, std::span<const float> neutral,
                          float unit, bool is_long, const std::function<void(size_t)>& report) {
  constexpr size_t count = 400;
  Random random(1);
  std::vector<Sample> marked;
  for (const Sample& sample : samples) {
    if (marked.size() == count || sample.text.tokens.size() > 48) continue;
    const int row = sample.text.wanted.back();
    const Mark mark{
        row, scaled(marker_direction(random.bits(), neutral), unit * (is_long ? 4 : random_marker_length(random)))};
    marked.push_back({{sample.text.after, sample.text.tokens, {row}, {mark}}, {true}});
  }
  return measure_rows(runner, value_slot, marked, report);
}

void prepare_selectors(Background& made, const Moments& ends, const Moments& words, const Moments& marked,
                       ThreadPool& pool) {
  const float ridge = recipe::selector_shrinkage * ends.variance();  // stands for the markers that were not drawn
  made.selector_whitening = invert_positive(mixed({{ends, 1}, {words, 0.01F}}, ridge), pool);
  const std::span<const float> sink = made.layers[value_slot].openings.row(0);
  made.selector_bias = regress({{ends, 1, 1}, {words, 1, 1}, {marked, 1, 1}}, 0.2F * trace(words.second), sink, 0);
  made.selector_veto = regress({{ends, 1, 0}, {words, 0.02F, 1}, {marked, 0.1F, 0}}, ridge / 4, sink, 0.08F);
}

Background measure(ModelRunner& runner) {
  const size_t questions =
      std::min<size_t>(corpus().questions.size(), recipe::background_questions_per_width * runner.width());
  const std::vector<Sample> lower_samples = draw_samples(runner, questions, 0.55F, 0.1F, 0);
  const std::vector<Sample> upper_samples = draw_samples(runner, questions / 4, 0.88F, 0.9F, 1);
  const auto total = static_cast<int>(lower_samples.size() + 2 * upper_samples.size());
  const auto after = [&](size_t before) {
    return [&runner, before, total](size_t done) {
      runner.report(phase, std::min(static_cast<int>(before + done), total), total);
    };
  };
  const SortedRows lower = measure_rows(runner, router_slot, lower_samples, after(0));
  const SortedRows upper = measure_rows(runner, value_slot, upper_samples, after(lower_samples.size()));
  const float unit = upper.length / std::max(lower.share, min_share);
  const std::vector<float> neutral = scaled(upper.end_sum, 1 / std::sqrt(dot(upper.end_sum, upper.end_sum)));
  const SortedRows marked =
      measure_marked(runner, upper_samples, neutral, unit, false, after(lower_samples.size() + upper_samples.size()));

  ThreadPool& pool = runner.pool();
  Background made{.other_ends = lower.other_ends, .neutral = neutral, .residual_length = upper.length};
  made.layers[router_slot] = {lower.turn_ends, lower.words,
                              turn_end_prior({lower.turn_ends, pool}, {lower.words, pool}, pool),
                              measure_opening_rows(runner, router_slot)};
  runner.tick();
  const Moments ends(upper.turn_ends, pool);
  const Moments words(upper.words, pool);
  made.layers[value_slot] = {upper.turn_ends, upper.words, subject_prior(ends, words, pool),
                             measure_opening_rows(runner, value_slot)};
  prepare_selectors(made, ends, words, {marked.turn_ends, pool}, pool);
  made.marked = measure_marked(runner, upper_samples, neutral, unit, true, after(total)).turn_ends;
  made.decoys = train_decoys(runner, made);
  return made;
}

// The cache's entries, by name.
void each_part(Background& background, const auto& visit) {
  for (int slot = 0; slot < pocket_layers; ++slot) {
    auto& [turn_ends, words, prior, openings] = background.layers[slot];
    visit(text("turn_ends.{}", slot), turn_ends);
    visit(text("words.{}", slot), words);
    visit(text("inverse_moment.{}", slot), prior.inverse_moment.values);
    visit(text("centre.{}", slot), prior.centre);
    visit(text("bias.{}", slot), prior.bias);
    visit(text("veto.{}", slot), prior.veto);
  }
  visit("selector_whitening", background.selector_whitening.values);
  visit("selector_bias", background.selector_bias);
  visit("neutral", background.neutral);
  visit("other_ends", background.other_ends);
  visit("marked", background.marked);
  visit("selector_veto", background.selector_veto);
  for (size_t at = 0; at < background.decoys.size(); ++at) {
    visit(text("marker.{}", at), background.decoys[at].marker);
    visit(text("value.{}", at), background.decoys[at].value);
  }
}

TensorMap to_tensors(Background& background) {
  TensorMap tensors{{"length", make_tensor("length", {1}, {&background.residual_length, 1})}};
  each_part(background, [&]<class Part>(const std::string& name, const Part& part) {
    if constexpr (std::is_same_v<Part, HostTensor>) {
      (tensors[name] = part).name = name;
    } else {
      tensors[name] = make_tensor(name, {std::ssize(part)}, part);
    }
  });
  return tensors;
}

Background from_tensors(const TensorMap& tensors, int width) {
  Background background{.selector_whitening = {width}, .residual_length = tensors.at("length").to_floats().front()};
  for (BackgroundRows& rows : background.layers) rows.prior.inverse_moment.columns = width;
  for (const std::string_view reply : decoy_replies) background.decoys.push_back({std::string(reply)});
  each_part(background, [&]<class Part>(const std::string& name, Part& part) {
    if constexpr (std::is_same_v<Part, HostTensor>) {
      part = tensors.at(name);
    } else {
      part = tensors.at(name).to_floats();
    }
  });
  return background;
}

}  // namespace

Background prepare_background(ModelRunner& runner) {
  const Path path = cache_folder() / text("background-{}", recipe::version) /
                    text("{:016x}-{:016x}.safetensors", runner.engine().model().fingerprint(), runner.variant());
  if (const std::optional<TensorMap> tensors = find_cached(path)) {
    Background cached = from_tensors(*tensors, runner.width());
    for (int slot = 0; slot < pocket_layers; ++slot) cached.layers[slot].openings = measure_opening_rows(runner, slot);
    return cached;
  }
  Background background = measure(runner);
  try_to_cache(path, to_tensors(background));
  return background;
}

}  // namespace silt
