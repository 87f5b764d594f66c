#include "engine/scheduler.h"

#include <algorithm>

namespace silt {

void Scheduler::add(Request request) {
  engine_.check_tokens(request.prompt);
  waiting_.push_back(std::move(request));
}

void Scheduler::admit() {
  while (!waiting_.empty() && std::ssize(jobs_) < engine_.capacity().outputs) {
    Request& request = waiting_.front();
    Sequence sequence = request.resume ? std::move(*request.resume) : engine_.new_sequence();
    const Sampler sampler(request.sampling);
    jobs_.push_back({std::move(request), std::move(sequence), sampler});
    waiting_.pop_front();
  }
}

bool Scheduler::step() {
  if (prompts_ == Prompts::alone || std::ssize(jobs_) <= engine_.capacity().outputs / 2) admit();
  for (Job& job : jobs_) {
    if (job.request.is_wanted && !job.request.is_wanted()) job.finish = Finish::cancelled;
  }
  retire();
  if (jobs_.empty()) return !waiting_.empty();
  const auto reading = std::ranges::count_if(jobs_, &Job::is_reading);
  const bool read_now = reading == std::ssize(jobs_) || (reading > 0 && batch_.role == Role::decode);

  batch_.role = read_now ? Role::prefill : Role::decode;
  batch_.spans.clear();
  batch_.tokens.clear();
  batch_.outputs.clear();
  batch_.sampling.clear();
  scheduled_.clear();
  sampled_.clear();
  const int room = std::min(engine_.capacity().tokens, reading < std::ssize(jobs_) ? most_between_tokens_ : INT32_MAX);
  read_now ? schedule_prompts(room) : schedule_tokens();

  const std::span<const Sampled> tokens = engine_.run(batch_);
  for (Job* job : scheduled_) {
    if (read_now && std::ranges::binary_search(job->request.checkpoints, job->sequence.length())) {
      job->request.on_checkpoint(job->sequence.fork());
    }
  }
  for (size_t output = 0; output < tokens.size(); ++output) accept(*sampled_[output], tokens[output]);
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

// Read alone, the shortest prompt goes first, so that a long one holds up nobody's first token.
void Scheduler::schedule_prompts(int room) {
  if (prompts_ == Prompts::alone) return schedule_chunk(*std::ranges::min_element(jobs_, {}, &Job::unread), room);
  for (Job& job : jobs_) {
    const int left = room - static_cast<int>(batch_.tokens.size());
    if (left > 0 && job.is_reading()) schedule_chunk(job, left);
  }
}

void Scheduler::schedule_chunk(Job& job, int room) {
  const int done = job.sequence.length();
  const int total = static_cast<int>(job.request.prompt.size());
  const auto checkpoint = std::ranges::upper_bound(job.request.checkpoints, done);
  const int end = std::min({total, done + room, checkpoint == job.request.checkpoints.end() ? total : *checkpoint});
  append(job, std::span(job.request.prompt).subspan(done, end - done), end == total);
}

void Scheduler::schedule_tokens() {
  for (Job& job : jobs_) {
    if (!job.is_reading()) append(job, {&job.last_token, 1}, true);
  }
}

void Scheduler::append(Job& job, std::span<const int32_t> tokens, bool sample) {
  batch_.spans.emplace_back(job.sequence.extend(static_cast<int>(tokens.size()))).pocket = job.request.pocket.range();
  batch_.tokens.insert(batch_.tokens.end(), tokens.begin(), tokens.end());
  scheduled_.push_back(&job);
  if (!sample) return;
  batch_.outputs.push_back(static_cast<int32_t>(batch_.tokens.size()) - 1);
  batch_.sampling.push_back(job.sampler.next());
  if (job.request.allowed) batch_.sampling.back().allowed = job.request.allowed();
  sampled_.push_back(&job);
}

void Scheduler::accept(Job& job, Sampled sampled) {
  const Request& request = job.request;
  if (sampled.token >= 0 && request.amend) request.amend(sampled);
  if (sampled.token < 0) {
    job.finish = Finish::failed;
  } else if (std::ranges::count(request.stop_tokens, sampled.token) > 0) {
    job.finish = Finish::stop;
  } else if (request.on_token && !request.on_token(sampled)) {
    job.finish = Finish::cancelled;
  } else if (++job.generated >= request.max_tokens) {
    job.finish = Finish::length;
  } else if (job.sequence.length() >= engine_.context()) {
    job.finish = Finish::context;
  }
  job.last_token = sampled.token;
  job.sampler.accept(sampled.token);
}

}  // namespace silt
