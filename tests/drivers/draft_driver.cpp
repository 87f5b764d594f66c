// draft_driver MODEL DRAFT_MODEL DEVICE MODE TOKEN...; DRAFT_MODEL may be empty.
//   reject: generates with right drafts up to a wrong one, at each place in turn, and compares with plain decoding.
//   head:   prints a line of the draft head's logits for each token but the last.
//   drafts: generates greedily, twice through the prompt cache, and prints each step's tokens and the network's drafts.
#include <algorithm>
#include <cstdio>
#include <numeric>

#include "base/error.h"
#include "engine/placement.h"
#include "engine/prompt_cache.h"

namespace silt {
namespace {

using Tokens = std::vector<int32_t>;

constexpr int depth = 3;
constexpr int reply_length = 14;

struct Outcome {
  Tokens tokens;
  std::vector<float> scores;
  int accepted = 0;
};

Request request_for(const Tokens& prompt, float temperature, Outcome& outcome) {
  Request request{.prompt = prompt, .max_tokens = reply_length};
  request.sampling = {.temperature = temperature, .frequency_penalty = temperature, .seed = 5, .alternatives = 1};
  request.on_token = [&outcome](const Sampled& sampled) {
    outcome.tokens.push_back(sampled.token);
    outcome.scores.push_back(sampled.log_probability);
    return true;
  };
  request.on_verified = [&outcome](int /*drafted*/, int accepted) { outcome.accepted += accepted; };
  return request;
}

// The replies run side by side. The last has no wrong draft.
void reject(Engine& engine, const Tokens& prompt, float temperature) {
  Outcome plain;
  Scheduler alone(engine, Drafting{});
  alone.add(request_for(prompt, temperature, plain));
  alone.run();

  std::vector<Outcome> outcomes(depth + 1);
  Scheduler together(engine, {.max_drafts = depth, .always_max = true});
  for (int wrong = 0; wrong <= depth; ++wrong) {
    Request request = request_for(prompt, temperature, outcomes[wrong]);
    request.amend_drafts = [&, wrong](Tokens& drafts) {
      std::copy_n(plain.tokens.begin() + std::ssize(outcomes[wrong].tokens), drafts.size(), drafts.begin());
      if (wrong < std::ssize(drafts)) drafts[wrong] = (drafts[wrong] + 1) % engine.vocabulary();
    };
    together.add(std::move(request));
  }
  together.run();
  for (const Outcome& outcome : outcomes) {
    const bool same = outcome.tokens == plain.tokens && outcome.scores == plain.scores;
    std::printf("%s %d\n", same ? "same" : "different", outcome.accepted);
  }
}

void print_head_logits(Engine& engine, const Tokens& tokens) {
  const int rows = static_cast<int>(tokens.size()) - 1;
  engine.reserve_outputs(rows);
  Sequence sequence = engine.new_sequence();
  Batch batch{.spans = {sequence.extend(rows)}, .tokens = {tokens.begin(), tokens.end() - 1}};
  engine.run(batch);
  batch.tokens.assign(tokens.begin() + 1, tokens.end());
  batch.outputs.resize(rows);
  std::iota(batch.outputs.begin(), batch.outputs.end(), 0);
  engine.run_draft_network(batch, engine.final_states());
  size_t printed = 0;
  for (const float logit : engine.draft_logits()) {
    std::printf("%.7g%c", logit, ++printed % engine.model().vocabulary() == 0 ? '\n' : ' ');
  }
}

// The network's drafts are replaced by the first reply's tokens in the second, so that steps settle several rows.
void print_drafts(Engine& engine, const Tokens& prompt) {
  PromptCache cache(engine, SIZE_MAX, [](const PocketView&) { return true; });
  std::vector<Outcome> outcomes(2);
  for (Outcome& outcome : outcomes) {
    Request request = request_for(prompt, 0, outcome);
    request.amend_drafts = [&](Tokens& drafts) {
      for (const int32_t token : outcome.tokens) std::printf("%d ", token);
      std::printf(":");
      for (const int32_t token : drafts) std::printf(" %d", token);
      std::printf("\n");
      if (&outcome == outcomes.data() || drafts.empty()) return;
      std::copy_n(outcomes[0].tokens.begin() + std::ssize(outcome.tokens), drafts.size() - 1, drafts.begin());
    };
    if (cache.attach(request, {}, 0) == 0 && &outcome != outcomes.data()) fail("the prompt was not reused");
    Scheduler scheduler(engine, {.max_drafts = depth, .always_max = true});
    scheduler.add(std::move(request));
    scheduler.run();
  }
}

void drive(std::span<char*> words) {
  ModelFile file = open_model_file(words[1]);
  if (*words[2] != '\0') file.draft = std::make_shared<const ModelFile>(open_model_file(words[2]));
  const auto note = [](const std::string& message) { std::fprintf(stderr, "%s\n", message.c_str()); };
  const auto engine = load_engine(file, {.device = words[3], .threads = 1, .drafts = depth}, note);
  const std::string mode = words[4];
  Tokens tokens;
  for (const char* word : words.subspan(5)) tokens.push_back(std::stoi(word));
  if (engine->max_drafts() == 0) fail("this device cannot take drafts back");
  if (mode == "reject") {
    for (const float temperature : {0.0F, 0.9F}) reject(*engine, tokens, temperature);
  } else if (engine->draft_network() == nullptr) {
    fail("there is no draft network");
  } else {
    mode == "head" ? print_head_logits(*engine, tokens) : print_drafts(*engine, tokens);
  }
}

}  // namespace
}  // namespace silt

int main(int count, char** words) {
  try {
    silt::drive({words, static_cast<size_t>(count)});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
