// The engine without a back end: an executor that only records the steps it is given, with ranks
// driven by fibers and by threads.

#include "engine/world.h"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "support/arrays.h"
#include "twinrank/core/internal/run.h"
#include "twinrank/core/ops.h"

namespace twinrank::internal {
namespace {

using testing::ElementsAre;

class RecordingExecutor final : public Executor {
 public:
  void compute(std::span<ComputeTask> tasks) override {
    for (const ComputeTask& task : tasks) {
      for (const Step& step : task) notes_[step.rank].emplace_back(step.name);
    }
  }
  void run_collectives(std::span<const MatchedCollective> collectives) override {
    for (const MatchedCollective& collective : collectives) {
      for (const Step* step : collective) notes_[step->rank].emplace_back(step->name);
    }
  }
  void transfer(const Transfer& transfer) override {
    notes_[transfer.receiver->rank].push_back("from " + std::to_string(transfer.sender->rank));
  }

  const std::vector<std::string>& notes(int rank) const { return notes_.at(rank); }

 private:
  std::map<int, std::vector<std::string>> notes_;
};

void describe(const Rank& rank) {
  const Tensor x = rank.zeros({DType::float32, {4}});
  read(rank.world().all_reduce(add(rank.world().shift(x, 1), x)), "total");
}

/// Runs each rank on its own thread, with only one thread running at a time.
class Threads final : public Driver {
 public:
  explicit Threads(World& world) {
    for (int rank = 0; rank < world.size(); ++rank) {
      threads_.emplace_back([this, &world, rank] {
        await_turn(rank);
        describe(Rank(world.queue(rank)));
        world.queue(rank).mark_returned();
        give_turn(kScheduler);
      });
    }
  }

  void resume(int rank) override {
    give_turn(rank);
    await_turn(kScheduler);
  }
  void suspend(int rank) override {
    give_turn(kScheduler);
    await_turn(rank);
  }

 private:
  static constexpr int kScheduler = -1;

  void give_turn(int next) {
    const std::scoped_lock lock(mutex_);
    turn_ = next;
    changed_.notify_all();
  }
  void await_turn(int self) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return turn_ == self; });
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  int turn_ = kScheduler;
  std::vector<std::jthread> threads_;
};

TEST(World, RunsEachStepAfterItsDependencies) {
  RecordingExecutor executor;
  const Algorithm algorithm{.describe = [](const Rank& rank, const Parameters&, const Tensors&) {
    describe(rank);
    return Tensors{};
  }};
  run_description(algorithm, {.world_size = 3, .inputs = [](int) { return Named<Input>{}; }},
                  executor);
  EXPECT_THAT(executor.notes(0), ElementsAre("full", "from 2", "add", "all_reduce", "read"));
}

TEST(World, CanBeDrivenByThreads) {
  RecordingExecutor executor;
  World world(3, executor, std::nullopt);
  Threads threads(world);
  world.run(threads);
  EXPECT_THAT(executor.notes(1), ElementsAre("full", "from 0", "add", "all_reduce", "read"));
}

}  // namespace
}  // namespace twinrank::internal
