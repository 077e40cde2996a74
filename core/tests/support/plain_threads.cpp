// Implements threads.h with std::async. This file replaces oneTBB under ThreadSanitizer, which
// cannot see that library's synchronisation and would report false races.

#include <algorithm>
#include <future>
#include <vector>

#include "twinrank/core/internal/threads.h"

namespace twinrank::internal {
namespace {

constexpr int kDefaultThreads = 3;

int& thread_count() {
  thread_local int count = kDefaultThreads;
  return count;
}

}  // namespace

void with_threads(int threads, const std::function<void()>& body) {
  std::async(std::launch::async, [&] {
    thread_count() = threads == 0 ? kDefaultThreads : threads;
    body();
  }).get();
}

int available_threads() { return thread_count(); }

void split_among_threads(std::int64_t count, std::int64_t grain,
                         const std::function<void(std::int64_t, std::int64_t)>& body) {
  const int threads = thread_count();
  const std::int64_t parts = std::min<std::int64_t>(threads, (count + grain - 1) / grain);
  std::vector<std::future<void>> running;
  for (std::int64_t part = 0; part < parts; ++part) {
    running.push_back(std::async(std::launch::async, [&, part] {
      thread_count() = threads;
      body(count * part / parts, count * (part + 1) / parts);
    }));
  }
  for (std::future<void>& each : running) each.get();
}

}  // namespace twinrank::internal
