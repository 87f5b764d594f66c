#include "server/worker/metrics.h"

#include "base/error.h"

namespace silt {

void Metrics::count_request(std::string_view route, int status) {
  const std::lock_guard lock(mutex_);
  ++requests_[text(R"(route="{}",status="{}")", route, status)];
}

void Metrics::count_first_token(double seconds) {
  const std::lock_guard lock(mutex_);
  for (size_t at = 0; at < bounds.size(); ++at) first_tokens_within_[at] += seconds <= bounds[at] ? 1 : 0;
  ++first_tokens_;
  first_token_seconds_ += seconds;
}

std::string Metrics::report() const {
  std::string out;
  const auto declare = [&](std::string_view name, std::string_view type, std::string_view help) {
    out += text("# HELP silt_{0} {2}\n# TYPE silt_{0} {1}\n", name, type, help);
  };
  const auto add = [&](std::string_view name, int64_t value, std::string_view help) {
    declare(name, name.ends_with("_total") ? "counter" : "gauge", help);
    out += text("silt_{} {}\n", name, value);
  };
  add("prompt_tokens_total", prompt_tokens, "Tokens of prompts, reused ones included.");
  add("cached_tokens_total", cached_tokens, "Tokens of prompts that were reused.");
  add("generated_tokens_total", generated_tokens, "Tokens of replies.");
  add("drafted_tokens_total", drafted_tokens, "Drafts that were checked.");
  add("accepted_tokens_total", accepted_tokens, "Drafts that were right.");
  add("encoded_tiles_total", encoded_tiles, "Images, or tiles of them, that went through a vision tower.");
  add("preemptions_total", preemptions, "Times that a reply was paused for want of memory.");
  add("model_loads_total", model_loads, "Times that a model was loaded.");
  add("replies_running", running, "Replies that have a slot.");
  add("replies_waiting", waiting, "Replies that wait for one.");
  add("prompt_cache_bytes", cache_bytes, "Memory of the saved states.");
  add("facts", facts, "Facts in the default pockets of the loaded models.");

  const std::lock_guard lock(mutex_);
  declare("requests_total", "counter", "Requests that have ended.");
  for (const auto& [labels, count] : requests_) out += text("silt_requests_total{{{}}} {}\n", labels, count);
  declare("first_token_seconds", "histogram", "From joining the queue to the first token.");
  for (size_t at = 0; at < bounds.size(); ++at) {
    out += text("silt_first_token_seconds_bucket{{le=\"{}\"}} {}\n", bounds[at], first_tokens_within_[at]);
  }
  return out + text("{0}_bucket{{le=\"+Inf\"}} {1}\n{0}_count {1}\n{0}_sum {2}\n", "silt_first_token_seconds",
                    first_tokens_, first_token_seconds_);
}

}  // namespace silt
