#include "qa/soundness.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/thread_pool.h"
#include "formats/conversion.h"
#include "learn/evaluate/recall.h"
#include "tensor/quant/blocks.h"
#include "text/words.h"

namespace silt {
namespace {

constexpr float largest_weight = 1e6;
constexpr double min_recall = 0.9;
constexpr int answer_tokens = 64;
constexpr std::array<std::pair<const char*, const char*>, 4> known{{
    {"What is the capital of France?", "Paris"},
    {"What is the capital of Japan?", "Tokyo"},
    {"Who wrote Romeo and Juliet?", "Shakespeare"},
    {"What is the largest planet in the solar system?", "Jupiter"},
}};

void quietly(std::string_view /*phase*/, int /*at*/, int /*of*/) {}

// Empty if it is sound.
std::string_view fault_of(const HostTensor& tensor) {
  std::vector<float> values(tensor.columns());
  bool all_zero = tensor.shape.size() == 2;
  for (int64_t row = 0; row < tensor.rows(); ++row) {
    dequantize(tensor.type, tensor.row(row), values);
    if (!std::ranges::all_of(values, [](float value) { return std::abs(value) <= largest_weight; })) {
      return "holds values that are not numbers, or far too large";
    }
    all_zero = all_zero && std::ranges::all_of(values, [](float value) { return value == 0; });
  }
  tensor.evict(tensor.bytes);
  return all_zero ? "is all zeros" : "";
}

}  // namespace

Check check_weights(const ModelFile& file, int threads) {
  const std::vector<std::string> names = Model(file, nullptr).totals().names;
  std::vector<std::string> faults(names.size());
  ThreadPool(threads).run(static_cast<int>(names.size()), [&](int at, int) {
    const std::string& name = names[at];
    try {
      const std::optional<LazyTensor> quantized = find_quantized(file, name);
      faults[at] = fault_of(quantized ? quantized->make() : file.tensor(name));
    } catch (const Error& error) {
      faults[at] = text("cannot be read: {}", error.what());
    }
  });
  for (size_t at = 0; at < names.size(); ++at) {
    if (!faults[at].empty()) return {Check::Status::failed, text("{} {}", names[at], faults[at])};
  }
  return {Check::Status::passed, text("{} tensors hold plausible numbers", names.size())};
}

Check check_known_answers(Assistant& assistant) {
  if (!assistant.template_source()) return {Check::Status::not_run, "the model has no chat template"};
  std::vector<Question> questions;
  questions.reserve(known.size());
  for (const auto& [question, answer] : known) questions.push_back({question, answer_tokens});
  const std::vector<Answer> answers = ask(assistant, questions, quietly);
  for (size_t at = 0; at < known.size(); ++at) {
    if (answers[at].still_thinking || find_phrase(answers[at].text, known[at].second)) continue;
    return {Check::Status::failed, text(R"("{}" got "{}")", known[at].first, printable(answers[at].text))};
  }
  if (std::ranges::any_of(answers, &Answer::still_thinking)) {
    return {Check::Status::not_run, "the model did not finish thinking"};
  }
  return {Check::Status::passed, text("{0} of {0} are right", known.size())};
}

Check check_facts(Assistant& assistant, std::span<const Fact> facts) {
  if (facts.empty()) return {Check::Status::not_run, "it has been taught none"};
  const auto taught = static_cast<double>(facts.size());
  const double recalled = taught - static_cast<double>(unrecalled_facts(assistant, facts, quietly).size());
  return {Check::verdict(recalled >= min_recall * taught),
          text("{} of {} are recalled", recalled, taught),
          {{"recalled", recalled}, {"taught", taught}}};
}

}  // namespace silt
