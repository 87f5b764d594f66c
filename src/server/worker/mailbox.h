// Carries news from the engine's thread to a connection's, so that the engine never waits for a client.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

namespace silt {

template <class Letter>
class Mailbox {
 public:
  void post(Letter letter) {
    {
      const std::lock_guard lock(mutex_);
      letters_.push_back(std::move(letter));
    }
    posted_.notify_one();
  }

  // All that has come. It waits only a moment, so that the caller can look whether its client is still there.
  std::vector<Letter> collect() {
    std::unique_lock lock(mutex_);
    posted_.wait_for(lock, std::chrono::milliseconds(50), [&] { return !letters_.empty(); });
    return std::exchange(letters_, {});
  }

  std::atomic<bool> abandoned = false;

 private:
  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<Letter> letters_;
};

// The reading end. However the connection's thread leaves, the engine learns of it.
template <class Letter>
struct MailboxReader {
  MailboxReader() = default;
  MailboxReader(const MailboxReader&) = delete;
  MailboxReader& operator=(const MailboxReader&) = delete;
  ~MailboxReader() { box->abandoned = true; }

  const std::shared_ptr<Mailbox<Letter>> box = std::make_shared<Mailbox<Letter>>();
};

}  // namespace silt
