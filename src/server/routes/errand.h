// Lets a connection's thread use the engine for a moment.
#pragma once

#include <future>

#include "server/http/http.h"
#include "server/worker/worker.h"

namespace silt {

// Has the engine's thread call `part` until it gives a result, and waits for that or for what it throws. The engine's
// thread also destroys `part`, which may outlive this call if the client leaves.
template <class Result>
Result run_errand(Worker& worker, const HttpRequest& request, std::function<std::optional<Result>()> part) {
  auto promise = std::make_shared<std::promise<Result>>();
  std::future<Result> result = promise->get_future();
  const auto waiter = std::make_shared<bool>();
  worker.submit_errand([promise = std::move(promise), part = std::move(part), waiter = std::weak_ptr(waiter)] {
    try {
      if (waiter.expired()) return false;
      std::optional<Result> found = part();
      if (!found) return true;
      promise->set_value(std::move(*found));
    } catch (const std::exception&) {
      promise->set_exception(std::current_exception());
    }
    return false;
  });
  while (result.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    if (!request.is_connected()) throw HttpError(499, "the client closed the connection");
  }
  return result.get();
}

}  // namespace silt
