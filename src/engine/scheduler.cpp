#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace silt {

void Scheduler::add(Request request) {
  engine_.check_tokens(request.prompt);
  Sequence sequence = request.resume ? request.resume->fork() : engine_.new_sequence();
  if (prompts_ == Prompts::alone) request.resume.reset();  // so that eviction can free it
  const Sampler sampler(request.sampling);
  std::vector<int32_t> tokens = std::exchange(request.prompt, {});
  ImageFeed images(std::exchange(request.images, {}));
  const int cached = sequence.length();
  waiting_.push_back({std::move(tokens), std::move(request), std::move(sequence), sampler, std::move(images), cached});
}

// For the rest of its prompt and its next step: the drafts that it verifies, and those that the network then makes.
size_t Scheduler::bytes_wanted(const Job& job) const {
  const int ahead = drafter_.is_on() ? 2 * drafter_.max_drafts() + 1 : 0;
  return job.sequence.bytes_to_reach(static_cast<int>(job.tokens.size()) + ahead, drafter_.is_on());
}

size_t Scheduler::bytes_wanted() const {
  size_t bytes = 0;
  for (const Job& job : jobs_) bytes += bytes_wanted(job);
  return bytes;
}

// Each reply is left a page to grow into, so that a newcomer is not preempted at once.
void Scheduler::admit() {
  BudgetedBackend& backend = engine_.backend();
  const size_t page = backend.state_bytes(StateKind::page, engine_.state());
  while (!waiting_.empty() && std::ssize(jobs_) < engine_.capacity().outputs) {
    const PocketView& pocket = waiting_.front().request.pocket;
    const auto is_in_other_layers = [&](const Job& job) {
      return job.request.pocket.neurons && job.request.pocket.layers != pocket.layers;
    };
    if (pocket.neurons && std::ranges::any_of(jobs_, is_in_other_layers)) return;
    const size_t bytes = bytes_wanted() + bytes_wanted(waiting_.front()) + (jobs_.size() + 1) * page;
    if (!jobs_.empty() && !(backend.could_make_room(bytes) && backend.make_room(bytes))) return;
    jobs_.splice(jobs_.end(), waiting_, waiting_.begin());
  }
}

// The oldest job always runs. It fits unless a lesson or another process holds its memory, and then the backend spills.
void Scheduler::make_room() {
  const auto holds_prefix = [&](const Job& job) {
    return !job.request.resume && job.sequence.length() > 0 && !job.sequence.is_swapped_out();
  };
  while (!engine_.backend().make_room(bytes_wanted())) {
    if (const auto holder = std::ranges::find_if(waiting_, holds_prefix); holder != waiting_.end()) {
      set_aside(*holder);
    } else if (jobs_.size() > 1) {
      waiting_.splice(waiting_.begin(), jobs_, std::prev(jobs_.end()));
      set_aside(waiting_.front());
      if (waiting_.front().request.on_preempted) waiting_.front().request.on_preempted();
    } else {
      break;
    }
  }
  for (Job& job : jobs_) job.sequence.swap_in();
}

// Swapping keeps a state's bits. So does recomputation on the CPU, whose prefill computes what its decode does.
void Scheduler::set_aside(Job& job) {
  try {
    if (engine_.backend().traits().is_discrete) return job.sequence.swap_out();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the host is full as well
  }
  job.sequence = job.request.resume ? job.request.resume->fork() : engine_.new_sequence();
  job.recompute = static_cast<int>(job.tokens.size()) - 1;
  job.drafts.tokens.clear();
}

bool Scheduler::step() {
  const auto is_unwanted = [](const Job& job) { return job.request.is_wanted && !job.request.is_wanted(); };
  waiting_.remove_if([&](const Job& job) {
    if (!is_unwanted(job)) return false;
    if (job.request.on_finish) job.request.on_finish(Finish::cancelled);
    return true;
  });
  for (Job& job : jobs_) {
    if (is_unwanted(job)) job.finish = Finish::cancelled;
  }
  retire();
  if (prompts_ == Prompts::alone || std::ssize(jobs_) <= engine_.capacity().outputs / 2) admit();
  if (jobs_.empty()) return false;
  make_room();
  const auto prefilling = static_cast<int>(std::ranges::count_if(jobs_, &Job::is_prefilling));
  const bool is_decoding = prefilling < std::ssize(jobs_);
  const bool mixes = engine_.interleaving().has_value();
  const bool prefill_now = prefilling > 0 && (!is_decoding || mixes || batch_.role == Role::decode);

  batch_.role = prefill_now ? Role::prefill : Role::decode;
  batch_.spans.clear();
  batch_.tokens.clear();
  batch_.outputs.clear();
  batch_.sampling.clear();
  batch_.embedded.clear();
  scheduled_.clear();
  sampled_.clear();
  if (mixes || !prefill_now) schedule_decode(mixes ? prefilling : 0);
  const size_t decoded = scheduled_.size();
  batch_.decode_spans = static_cast<int>(decoded);
  if (prefill_now) schedule_prefill(prefill_budget(is_decoding));
  if (scheduled_.empty()) return true;

  std::span<const Sampled> samples = engine_.run(batch_);
  for (Job* job : sampled_) {
    const size_t count = 1 + job->drafts.tokens.size();
    verify(*job, samples.first(count));
    samples = samples.subspan(count);
  }
  if (drafter_.is_on()) draft();
  for (Job* job : std::span(scheduled_).subspan(decoded)) {
    if (std::ranges::binary_search(job->request.checkpoints, job->sequence.length())) {
      job->request.on_checkpoint(job->sequence.fork());
    }
  }
  retire();
  return true;
}

void Scheduler::retire() {
  jobs_.remove_if([](Job& job) {
    if (!job.finish) return false;
    if (job.request.on_last_state && job.finish != Finish::failed) job.request.on_last_state(job.sequence.fork());
    if (job.request.on_finish) job.request.on_finish(*job.finish);
    return true;
  });
}

// Replies come first, but leave prompts at least half of a short step.
int Scheduler::prefill_budget(bool is_decoding) const {
  const int room = engine_.capacity().tokens - batch_.rows();
  const std::optional<Interleaving>& interleaving = engine_.interleaving();
  if (!is_decoding || !keeps_steps_short_ || !interleaving) return room;
  return std::min(room, std::max(interleaving->step_rows - batch_.rows(), interleaving->step_rows / 2));
}

// Unless prompts are packed, the shortest goes first, so that a long one delays nobody's first token.
void Scheduler::schedule_prefill(int budget) {
  std::vector<Job*> prefilling;
  for (Job& job : jobs_) {
    if (job.is_prefilling()) prefilling.push_back(&job);
  }
  const bool are_packed = prompts_ == Prompts::packed;
  const std::optional<Interleaving>& interleaving = engine_.interleaving();
  if (!are_packed) std::ranges::stable_sort(prefilling, {}, &Job::stretch_rows);
  for (Job* job : prefilling) {
    const int wanted = job->stretch_end() - job->sequence.length();
    const int granularity = interleaving && !are_packed ? interleaving->granularity : 1;
    const int rows = wanted <= budget ? wanted : budget / granularity * granularity;
    if (rows == 0) return;
    const int prompt_rows = job->stretch_rows();
    append(*job, rows, job->sequence.length() + rows == job->prefill_end() && job->generated == 0);
    budget -= rows;
    if (are_packed) continue;
    batch_.spans.back().prompt_rows = prompt_rows;
    if (!interleaving || batch_.rows() >= interleaving->step_rows) return;
  }
}

int Scheduler::Job::stretch_end() const {
  const auto checkpoint = std::ranges::upper_bound(request.checkpoints, sequence.length());
  return checkpoint == request.checkpoints.end() ? prefill_end() : std::min(prefill_end(), *checkpoint);
}

int Scheduler::Job::stretch_rows() const {
  const auto checkpoint = std::ranges::upper_bound(request.checkpoints, sequence.length());
  const int begin = checkpoint == request.checkpoints.begin() ? 0 : *std::prev(checkpoint);
  return stretch_end() - std::max(begin, cached <= sequence.length() ? cached : 0);
}

int Scheduler::max_decode_rows() {
  return std::min(engine_.capacity().outputs, engine_.backend().batch_sizes().decode);
}

void Scheduler::schedule_decode(int reserved_outputs) {
  int spare = max_decode_rows() - reserved_outputs;
  for (const Job& job : jobs_) spare -= job.is_prefilling() ? 0 : job.uncomputed();
  for (Job& job : jobs_) {
    if (job.is_prefilling() || (job.request.is_ready && !job.request.is_ready())) continue;
    std::vector<int32_t>& drafts = job.drafts.tokens;
    drafts.resize(std::clamp(spare, 0, static_cast<int>(drafts.size())));
    if (job.request.amend_drafts) job.request.amend_drafts(drafts);
    append(job, job.uncomputed(), true);
    spare -= static_cast<int>(drafts.size());
  }
}

// The job's next `count` tokens, and its drafts.
void Scheduler::append(Job& job, int count, bool sample) {
  if (sample) plan_sampling(job);
  engine_.reserve_pocket(job.request.pocket);  // another scheduler may have moved the layers
  const std::vector<int32_t>& drafts = job.drafts.tokens;
  const auto first = job.tokens.begin() + job.sequence.length();
  batch_.tokens.insert(batch_.tokens.end(), first, first + count);
  batch_.tokens.insert(batch_.tokens.end(), drafts.begin(), drafts.end());
  const auto drafted = static_cast<int>(drafts.size());
  batch_.spans.emplace_back(job.sequence.extend(count + drafted, drafted)).pocket = job.request.pocket.ranges();
  job.images.fill(batch_, engine_.images());
  scheduled_.push_back(&job);
  if (!sample) return;
  const auto end = static_cast<int32_t>(batch_.tokens.size());
  for (int32_t row = end - drafted - 1; row < end; ++row) batch_.outputs.push_back(row);
  sampled_.push_back(&job);
}

// Cuts the drafts before the first that is masked or is a stop token.
void Scheduler::plan_sampling(Job& job) {
  std::vector<int32_t>& drafts = job.drafts.tokens;
  for (size_t count = 0;; ++count) {
    const std::span<const int32_t> before = std::span(drafts).first(count);
    const auto mask = job.request.allowed ? job.request.allowed(before) : std::span<const uint32_t>();
    if (count > 0 && job.request.allowed && mask.empty()) return drafts.resize(count - 1);
    batch_.sampling.emplace_back(job.sampler.next(before)).allowed = mask;
    if (count == drafts.size()) return;
    const auto token = static_cast<uint32_t>(drafts[count]);
    const bool is_masked = !mask.empty() && (token / 32 >= mask.size() || (mask[token / 32] >> token % 32 & 1U) == 0);
    if (is_masked || std::ranges::count(job.request.stop_tokens, drafts[count]) > 0) return drafts.resize(count);
  }
}

void Scheduler::verify(Job& job, std::span<const Sampled> samples) {
  const std::vector<int32_t> drafts = std::exchange(job.drafts.tokens, {});
  const auto drafted = static_cast<int>(drafts.size());
  int accepted = 0;
  for (;; ++accepted) {
    accept(job, samples[accepted]);
    if (job.finish || accepted == drafted) break;
    const bool matches = job.tokens.back() == drafts[accepted];
    if (job.drafts.are_from_network) update_acceptance(job.drafts.network_acceptance, matches);
    if (!matches) break;
  }
  job.sequence.rollback(drafted, accepted);
  if (drafted > 0 && job.request.on_verified) job.request.on_verified(drafted, accepted);
}

void Scheduler::accept(Job& job, Sampled sampled) {
  const Request& request = job.request;
  if (sampled.token < 0) {
    job.finish = Finish::failed;
    return;
  }
  if (request.amend) request.amend(sampled);
  job.tokens.push_back(sampled.token);
  job.sampler.accept(sampled.token);
  if (drafter_.is_on()) job.drafts.lookup.advance(job.tokens);
  if (std::ranges::count(request.stop_tokens, sampled.token) > 0) {
    job.finish = Finish::stop;
  } else if (request.on_token && !request.on_token(sampled)) {
    job.finish = Finish::cancelled;
  } else if (++job.generated >= request.max_tokens) {
    job.finish = Finish::length;
  } else if (std::ssize(job.tokens) > engine_.context()) {
    job.finish = Finish::context;
  }
}

void Scheduler::draft() {
  const auto decoding =
      std::ranges::count_if(jobs_, [](const Job& job) { return !job.finish && !job.is_prefilling(); });
  const int batch_size = std::max(1, static_cast<int>(decoding));
  std::vector<Drafter::Reply> replies;
  for (Job* job : scheduled_) {
    const int budget = std::min({max_decode_rows() / batch_size - 1, job->request.max_tokens - job->generated - 1,
                                 engine_.context() - static_cast<int>(job->tokens.size())});
    const bool may_draft = !job->finish && !job->is_prefilling() && budget > 0;
    replies.push_back({job->sequence, job->tokens, job->sampler, job->drafts, may_draft ? budget : 0});
  }
  drafter_.draft(batch_, replies, batch_size);
}

}  // namespace silt
