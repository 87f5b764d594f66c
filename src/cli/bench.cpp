#include "cli/bench.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/hash.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/load.h"

namespace silt {
namespace {

double seconds_to_run(Scheduler& scheduler, int max_steps = INT32_MAX) {
  const auto start = std::chrono::steady_clock::now();
  for (int step = 0; step < max_steps && scheduler.step();) ++step;
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

class Bench {
 public:
  // Each stream gets a past of its own, so that they share no memory.
  Bench(Engine& engine, const Sampling& sampling, const BenchOptions& options)
      : engine_(engine), sampling_(sampling), depth_(options.depth) {
    for (int stream = 0; stream < options.streams; ++stream) {
      pasts_.push_back(engine.new_sequence());
      if (depth_ == 0) continue;
      Request past = request(stream, 1, 1);
      past.checkpoints = {depth_};
      past.on_checkpoint = [&](Sequence state) { pasts_.back() = std::move(state); };
      Scheduler scheduler(engine_);
      scheduler.add(std::move(past));
      scheduler.run();
    }
  }

  // Until the first token is sampled.
  double prefill_seconds(int tokens) {
    Scheduler scheduler(engine_);
    scheduler.add(request(0, tokens, 1));
    return seconds_to_run(scheduler);
  }

  double decode_seconds(int steps, Drafting drafting) {
    Scheduler scheduler(engine_, drafting, Scheduler::Prompts::packed);
    for (int stream = 0; stream < std::ssize(pasts_); ++stream) scheduler.add(request(stream, 1, INT32_MAX));
    scheduler.step();
    return seconds_to_run(scheduler, steps);
  }

 private:
  Request request(int stream, int prompt_tokens, int max_tokens) {
    Request request{.sampling = sampling_, .max_tokens = max_tokens, .pocket = engine_.pocket()};
    request.sampling.seed = requests_++;
    request.resume = pasts_[stream].fork();
    for (int position = 0; position < depth_ + prompt_tokens; ++position) {
      request.prompt.push_back(static_cast<int32_t>(mix(mix(0, stream), position) % engine_.vocabulary()));
    }
    request.on_finish = [](Finish finish) {
      if (finish == Finish::failed) fail("the model gives logits that are not numbers; its weights are damaged");
    };
    return request;
  }

  Engine& engine_;
  Sampling sampling_;
  int depth_;
  uint64_t requests_ = 0;
  std::vector<Sequence> pasts_;
};

// After a short run to warm up.
double median_rate(int count, int repeats, const std::function<double(int)>& seconds) {
  if (count == 0) return 0;
  seconds(std::min(count, 8));
  std::vector<double> rates(repeats);
  for (double& rate : rates) rate = count / seconds(count);
  std::ranges::sort(rates);
  return (rates[(repeats - 1) / 2] + rates[repeats / 2]) / 2;
}

}  // namespace

BenchResult run_bench(Engine& engine, const BenchOptions& options, int drafts) {
  if (drafts > engine.max_drafts()) fail("this model cannot draft on the {} device", engine.backend().name());
  const int64_t longest =
      options.depth + std::max<int64_t>(options.prompt, int64_t{options.generate} * (1 + drafts) + 1);
  if (longest > engine.context()) {
    fail("this benchmark reaches {} tokens, but the context holds {}", longest, engine.context());
  }
  engine.reserve_outputs(options.streams);
  if (options.streams > engine.capacity().outputs) {
    fail("this device decodes at most {} streams together", engine.capacity().outputs);
  }

  const int streams_length = options.depth + options.generate * (1 + drafts) + page_tokens;
  const size_t states = options.streams * engine.new_sequence().bytes_to_reach(streams_length, drafts > 0);
  if (states > engine.budget().states) {
    fail("these streams need {} for their states, and {} is left; lower --streams or --depth", human_bytes(states),
         human_bytes(engine.budget().states));
  }
  if (const int rows = engine.backend().batch_sizes().decode; drafts > 0 && options.streams * (1 + drafts) > rows) {
    fail("this device checks at most {} tokens in a step; lower --streams or --draft", rows);
  }

  SamplingChoices choices;  // tokens that repeat would flatter a cache of experts
  if (engine.budget().expert_cache > 0) choices = {.temperature = 1, .top_k = 0, .top_p = 1};
  Bench bench(engine, choose_sampling(choices, engine.model().file(), {}), options);
  BenchResult result;
  result.prefill_tokens_per_second =
      median_rate(options.prompt, options.repeats, [&](int tokens) { return bench.prefill_seconds(tokens); });
  const auto step_rate = [&](Drafting drafting) {
    return median_rate(options.generate, options.repeats,
                       [&](int steps) { return bench.decode_seconds(steps, drafting); });
  };
  const ExpertLookups before = engine.backend().expert_lookups();
  const double steps_per_second = step_rate({});
  if (const ExpertLookups after = engine.backend().expert_lookups();
      after.hits + after.misses > before.hits + before.misses) {
    const auto hits = static_cast<double>(after.hits - before.hits);
    result.expert_hit_rate = hits / (hits + static_cast<double>(after.misses - before.misses));
  }
  if (drafts > 0 && options.generate > 0) {
    result.check_cost = steps_per_second / step_rate({.max_drafts = drafts, .uses_network = false, .always_max = true});
    if (engine.draft_network())
      result.cycle_cost = steps_per_second / step_rate({.max_drafts = drafts, .always_max = true});
  }
  result.decode_tokens_per_second = steps_per_second * options.streams;
  result.decode_bytes_per_second = steps_per_second * static_cast<double>(engine.model().totals().bytes_per_token);
  result.peak_bytes = engine.backend().peak_bytes();
  return result;
}

void bench_command(const ModelOptions& model, const BenchOptions& options) {
  const ModelFile file = open_model(model);
  const std::unique_ptr<Engine> engine = load_engine(file, model);
  const int drafts = model.placement.drafts;
  const BenchResult result = run_bench(*engine, options, drafts);
  if (model.json) return print_json(result, options, engine->backend());
  print(text("device   {}\n", engine->backend().description()));
  if (options.prompt > 0) {
    print(text("prefill  {:.1f} tokens/s ({} tokens at depth {})\n", result.prefill_tokens_per_second, options.prompt,
               options.depth));
  }
  if (options.generate > 0) {
    print(text("decode   {:.1f} tokens/s, {:.1f} GB/s of weights ({} x {} tokens at depth {})\n",
               result.decode_tokens_per_second, result.decode_bytes_per_second / 1e9, options.streams, options.generate,
               options.depth));
  }
  if (result.expert_hit_rate) print(text("experts  {:.1f}% were in the GPU's cache\n", 100 * *result.expert_hit_rate));
  if (result.check_cost > 0) print(text("check    {:.3f} plain steps for {} drafts\n", result.check_cost, drafts));
  if (result.cycle_cost > 0)
    print(text("cycle    {:.3f} with the draft head or model making them\n", result.cycle_cost));
  print(text("memory   {} at the peak\n", human_bytes(static_cast<double>(result.peak_bytes))));
}

}  // namespace silt
