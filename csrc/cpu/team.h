// Threads for one native call. They are started by the call and gone at its end, so `fork` finds nothing to break.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <system_error>
#include <thread>
#include <vector>

namespace lacnf {

class Team {
 public:
  // `interrupted` is polled on the calling thread only, about every 50 ms.
  explicit Team(int threads, std::function<bool()> interrupted = [] { return false; })
      : threads_(std::max(threads, 1)), interrupted_(std::move(interrupted)) {}

  int threads() const { return threads_; }

  // Kernels ask this at least every few milliseconds of work, and return early once it is true.
  bool stopped() {
    if (!stop_ && std::this_thread::get_id() == caller_ && Clock::now() >= next_poll_) {
      if (interrupted_()) stop_ = true;
      next_poll_ = Clock::now() + kPollEvery;
    }
    return stop_;
  }

  // Runs `worker(next)` on up to `threads` threads, this one included. `next(item)` claims one of the items
  // 0 ... count - 1, and is false when none is left. A worker allocates its scratch once, before that loop.
  template <class Worker>
  void share(int64_t count, Worker worker) {
    std::atomic<int64_t> claimed{0};
    std::atomic<int> finished{0};
    std::atomic_flag failed;
    std::exception_ptr failure;
    const auto work = [&] {
      try {
        worker([&](int64_t& item) { return !stopped() && (item = claimed++) < count; });
      } catch (...) {
        if (!failed.test_and_set()) failure = std::current_exception();
        stop_ = true;
      }
    };
    std::vector<std::thread> helpers;
    helpers.reserve(threads_);
    try {
      for (int64_t i = 1; i < std::min<int64_t>(threads_, count); ++i) helpers.emplace_back([&] { work(), ++finished; });
    } catch (const std::system_error&) {
      // Items are claimed, not assigned, so the threads that did start do them all.
    }
    work();
    // Only this thread can see Ctrl-C, so it keeps looking while the others finish their last items.
    for (const auto since = Clock::now(); finished < int(helpers.size()) && !stopped();) {
      const auto waited = Clock::now() - since;
      waited < std::chrono::milliseconds(1) ? std::this_thread::yield() : std::this_thread::sleep_for(waited / 64);
    }
    for (auto& helper : helpers) helper.join();
    if (failure) std::rethrow_exception(failure);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPollEvery{50};

  const int threads_;
  const std::function<bool()> interrupted_;
  const std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point next_poll_ = Clock::now() + kPollEvery;
  std::atomic<bool> stop_{false};
};

}  // namespace lacnf
