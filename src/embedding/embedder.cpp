#include "embedding/embedder.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/devices.h"
#include "base/hash.h"
#include "base/system.h"

namespace silt {
namespace {

double dot_product(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

Embedder::Embedder(const ModelFile& file, const Placement& placement, const Note& note) {
  encoder_ = load_encoder(file, nullptr);
  config_ = read_embedding_config(file);
  if (config_.reranks && !is_bert(file)) fail("{}: only BERT rerankers are supported", file.path.string());
  config_.max_tokens =
      std::min({config_.max_tokens, encoder_->context(), placement.context > 0 ? placement.context : INT32_MAX});
  tokenizer_.emplace(file, config_.lower_case, config_.max_tokens);
  if (placement.device != "auto") {
    load_on(placement.device, file, placement);
    return;
  }
  std::string fallback_reason;
  try {
    load_on(gpu_device().value_or("cuda"), file, placement);
  } catch (const Error& error) {
    Placement on_cpu = placement;
    if (gpu_device()) {
      fallback_reason = text("; not the GPU, because {}", error.what());
      on_cpu.memory = 0;  // the cap was the GPU's
    }
    load_on("cpu", file, on_cpu);
  }
  note(text("device {}: {}{}", backend_->name(), backend_->description(), fallback_reason));
}

void Embedder::load_on(std::string_view device, const ModelFile& file, const Placement& placement) {
  encoder_ = load_encoder(file, nullptr);  // weights on another device go before their backend
  const int threads = placement.threads > 0 ? placement.threads : usable_cores();
  backend_ = open_backend(device, {threads, placement.low_memory, placement.memory});
  const BackendTraits traits = backend_->traits();
  const size_t cap =
      placement.memory > 0 ? placement.memory - std::min(placement.memory, traits.driver_bytes) : SIZE_MAX;
  const size_t room = std::min(backend_->free_bytes(), cap);
  const size_t needed = (traits.weights_in_file ? totals().converted_bytes : totals().bytes) + traits.reserve_bytes;
  if (needed > room) {
    fail("not enough memory: the model needs {} on the {} device, and may take {}; use a smaller or quantised file",
         human_bytes(needed), device, human_bytes(room));
  }
  encoder_ = load_encoder(file, backend_.get());
  if (traits.needs_probe) probe(file, threads);
  pooler_.emplace(*backend_, *encoder_, config_.pooling, config_.max_tokens, room - needed);
}

// Guards against a GPU or driver that computes nonsense: compares the first layer with the CPU's.
void Embedder::probe(const ModelFile& file, int threads) {
  constexpr int max_rows = 12;
  constexpr double min_cosine = 0.98;
  EncoderInput input;
  for (int row = 0; row < std::min(max_rows, max_tokens()); ++row) {
    input.tokens.push_back(static_cast<int32_t>(mix(0, row) % static_cast<uint64_t>(encoder_->vocabulary())));
  }
  const auto first_layer = [&](Backend& backend, const Encoder& encoder) {
    return Pooler(backend, encoder, Pooling::last, max_rows, SIZE_MAX, 1).run({&input, 1})[0];
  };
  const auto cpu = open_backend("cpu", {.threads = threads, .weights_in_file = true});
  const std::vector<float> expected = first_layer(*cpu, *load_encoder(file, cpu.get(), 1));
  const std::vector<float> found = first_layer(*backend_, *encoder_);
  const double cosine =
      dot_product(found, expected) / std::sqrt(dot_product(found, found) * dot_product(expected, expected));
  if (std::isnan(cosine) || cosine < min_cosine) {
    fail("{} failed the probe: its states have a cosine of {:.4f} with the CPU's; use --device cpu",
         backend_->description(), cosine);
  }
}

std::string Embedder::prompt(const EmbeddingOptions& options) const {
  const std::string& name = options.prompt_name.empty() ? config_.default_prompt : options.prompt_name;
  if (name.empty()) return "";
  if (const auto found = config_.prompts.find(name); found != config_.prompts.end()) return found->second;
  std::string names;
  for (const auto& [known, unused] : config_.prompts) names += (names.empty() ? "" : ", ") + printable(known);
  fail("the model has no prompt named '{}'; it has {}", printable(name), names.empty() ? "none" : names);
}

std::vector<Encoded> Embedder::pool(std::span<const EncoderInput> inputs, const EmbeddingOptions& options) {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const EncoderInput& input = inputs[index];
    if (input.dropped > 0 && !options.truncate) {
      throw PromptTooLong(text("input {} has {} tokens, but the model takes {}; split it, or allow truncation", index,
                               input.tokens.size() + input.dropped, max_tokens()));
    }
    if (input.tokens.empty()) fail("input {} is empty", index);
    if (const auto [low, high] = std::ranges::minmax(input.tokens); low < 0 || high >= encoder_->vocabulary()) {
      fail("the model's tokenizer gives tokens outside its vocabulary of {}", encoder_->vocabulary());
    }
  }
  std::vector<Encoded> results;
  while (results.size() < inputs.size()) {
    const std::span<const EncoderInput> rest = inputs.subspan(results.size());
    std::unique_lock turn(turnstile_);
    const std::scoped_lock lock(device_);
    turn.unlock();
    if (options.before_batch) options.before_batch();
    for (std::vector<float>& values : pooler_->run(rest.first(pooler_->batch_size(rest)))) {
      if (!std::isfinite(dot_product(values, values))) fail("the model's output is not a number; its file is damaged");
      const EncoderInput& input = inputs[results.size()];
      results.push_back({std::move(values), static_cast<int>(input.tokens.size()), input.dropped > 0});
    }
  }
  return results;
}

std::vector<Encoded> Embedder::embed(std::span<const std::string> texts, const EmbeddingOptions& options) {
  if (reranks()) fail("this model is a reranker, and gives no embeddings");
  if (options.dimensions > width()) fail("dimensions is {}, but the model has only {}", options.dimensions, width());
  const std::string prefix = prompt(options);
  std::vector<EncoderInput> inputs;
  for (const std::string& content : texts) inputs.push_back(tokenizer_->single(tokenizer_->encode(prefix + content)));
  std::vector<Encoded> results = pool(inputs, options);
  for (Encoded& result : results) {
    if (options.dimensions > 0) result.values.resize(options.dimensions);
    const double length = std::max(std::sqrt(dot_product(result.values, result.values)), 1e-12);
    for (float& value : result.values) value = static_cast<float>(value / length);
  }
  return results;
}

std::vector<Encoded> Embedder::rerank(const std::string& query, std::span<const std::string> documents,
                                      const EmbeddingOptions& options) {
  if (!reranks()) fail("this model gives embeddings, and is no reranker");
  const std::vector<int32_t> first = tokenizer_->encode(prompt(options) + query);
  std::vector<EncoderInput> inputs;
  for (const std::string& document : documents) inputs.push_back(tokenizer_->pair(first, tokenizer_->encode(document)));
  std::vector<Encoded> results = pool(inputs, options);
  for (Encoded& result : results) {
    const float logit = encoder_->logit(result.values);
    result.values = {config_.sigmoid ? 1 / (1 + std::exp(-logit)) : logit};
  }
  return results;
}

}  // namespace silt
