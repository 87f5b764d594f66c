#include "learn/train/background.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "formats/json.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr std::string_view chat_lines =
#include "embedded/background.jsonl.inc"
    ;

constexpr size_t max_chat_tokens = 28'000;
constexpr size_t longest_background = 128;  // tokens
constexpr int opening_repeats = 8;          // every prompt holds such tokens, so they count for more
constexpr double moment_ridge = 1e-3;
constexpr double max_steady_spread = 0.1;

size_t add(std::vector<Passage>& passages, const Sequence& after, Tokens tokens) {
  tokens.resize(std::min(tokens.size(), longest_background));
  return passages.emplace_back(&after, std::move(tokens)).tokens.size();
}

// Half of the tokens are chat, and half are questions about made-up names.
std::vector<Passage> background_passages(const ModelRunner& runner, const Namer& namer, const Sequence& empty) {
  Random random(0);
  std::vector<std::string_view> lines;
  for (std::string_view rest = chat_lines; !rest.empty();) lines.push_back(take_line(rest));
  random.shuffle(lines);

  std::vector<Passage> passages;
  size_t chat_tokens = 0;
  for (int repeat = 0; repeat < opening_repeats; ++repeat) {
    chat_tokens += add(passages, empty, runner.plain_setting().opening.tokens);
  }
  for (const PromptContext& setting : runner.settings()) chat_tokens += add(passages, empty, setting.opening.tokens);
  for (const std::string_view line : lines) {
    if (chat_tokens >= max_chat_tokens) break;
    const nlohmann::json exchange = parse_json_object(line, "the background text");
    const PromptContext& setting = random.pick(runner.settings());
    const Tokens prompt = joined(runner.encode(exchange.at("user").get<std::string>()), setting.closing);
    const Tokens reply = runner.encode_reply(setting, exchange.at("assistant").get<std::string>());
    chat_tokens += add(passages, setting.opening.state, joined(prompt, reply));
  }
  for (size_t name_tokens = 0; name_tokens < chat_tokens;) {
    std::string questions;
    for (int count = 0; count < 3; ++count) {
      const std::string name = namer.gibberish(1 + static_cast<int>(random.below(6)), random);
      questions += (count > 0 ? " " : "") + fill(random.pick(stock_frames()), name).text;
    }
    name_tokens += add(passages, random.pick(runner.settings()).opening.state, runner.encode(questions));
  }
  return passages;
}

std::vector<float> unit_vector(const Matrix& whitening, std::span<const float> mean) {
  std::vector<float> unit(mean.size());
  for (int row = 0; row < whitening.rows(); ++row) unit[row] = dot(whitening.row(row), mean);
  const float average = dot(unit, mean);
  for (float& value : unit) value /= average;
  return unit;
}

double spread_of(std::span<const float> unit, const HostTensor& rows) {
  double squares = 0;
  for (const float score : dot_each(rows, unit)) squares += (score - 1) * (score - 1);
  return std::sqrt(squares / static_cast<double>(rows.rows()));
}

std::vector<HostTensor> measure(ModelRunner& runner, std::span<const Passage> passages, int64_t count) {
  constexpr size_t part_size = 64;  // passages
  const int width = runner.width();
  const auto streams = static_cast<float>(runner.engine().model().streams());
  std::vector<std::byte> bytes;
  bytes.reserve(count * width * sizeof(uint16_t));
  std::vector<float> mean(width);
  std::vector<float> lengths;
  for (size_t done = 0; done < passages.size(); done += part_size) {
    runner.report("preparing the model, once", static_cast<int>(lengths.size()), static_cast<int>(count));
    const LayerRows part = runner.look(passages.subspan(done, std::min(part_size, passages.size() - done)));
    const HostTensor half = to_half_rows("", part.inputs);
    bytes.insert(bytes.end(), half.bytes.begin(), half.bytes.end());
    for (int row = 0; row < part.inputs.rows(); ++row) {
      add_scaled(mean, 1 / static_cast<float>(count), part.inputs.row(row));
      lengths.push_back(std::sqrt(dot(part.residual.row(row), part.residual.row(row)) / streams));
    }
  }
  const float length = median(lengths);
  const HostTensor rows = make_tensor("rows", Type::bf16, {count, width}, std::move(bytes));
  const Matrix whitening = inverse_second_moment(rows, moment_ridge, runner.pool());
  return {rows, make_tensor("whitening", {width, width}, whitening.values),
          make_tensor("unit", {width}, unit_vector(whitening, mean)), make_tensor("length", {1}, {&length, 1})};
}

}  // namespace

Background prepare_background(ModelRunner& runner, const Namer& namer, const RowCache& cache) {
  const Sequence empty = runner.engine().new_sequence();
  const std::vector<Passage> passages = background_passages(runner, namer, empty);
  Tokens tokens;
  for (const Passage& passage : passages) tokens = joined(std::move(tokens), passage.tokens);

  // Another chat template gives other tokens.
  const std::string name = "background-" + std::to_string(hash(runner.tokenizer().decode(tokens)));
  std::optional<TensorMap> tensors = cache.find(name);
  if (!tensors) tensors = cache.store(name, measure(runner, passages, std::ssize(tokens)));
  const std::vector<float> unit = tensors->at("unit").to_floats();
  return {tensors->at("rows"),
          std::move(tokens),
          Matrix{runner.width(), tensors->at("whitening").to_floats()},
          unit,
          tensors->at("length").to_floats().front(),
          spread_of(unit, tensors->at("rows")) < max_steady_spread};
}

}  // namespace silt
