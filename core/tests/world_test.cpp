// The engine that schedules the ranks, tested without a back end. The executor only records the
// names of the steps (queued operations) that it is given. The ranks run on fibers in one test, and
// on threads in the other.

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
      for (const Step& step : task) step_names_[step.rank].emplace_back(step.name);
    }
  }
  void run_collectives(std::span<const MatchedCollective> collectives) override {
    for (const MatchedCollective& collective : collectives) {
      for (const Step* step : collective) step_names_[step->rank].emplace_back(step->name);
    }
  }
  void transfer(const Transfer& transfer) override {
    step_names_[transfer.receiver->rank].push_back("from " + std::to_string(transfer.sender->rank));
  }

  const std::vector<std::string>& step_names(int rank) const { return step_names_.at(rank); }

 private:
  std::map<int, std::vector<std::string>> step_names_;
};

/// What each rank runs. Every operation needs the result of the one before it.
void describe(const Rank& rank) {
  const Tensor x = rank.zeros({DType::float32, {4}});
  read(rank.world().all_reduce(add(rank.world().shift(x, 1), x)), "total");
}

/// Runs each rank on its own thread, with only one thread running at a time.
class ThreadDriver final : public Driver {
 public:
  explicit ThreadDriver(World& world) {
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
  // `zeros` is recorded as "full", and the shift as a transfer from the previous rank.
  EXPECT_THAT(executor.step_names(0), ElementsAre("full", "from 2", "add", "all_reduce", "read"));
}

TEST(World, CanBeDrivenByThreads) {
  RecordingExecutor executor;
  World world(/*size=*/3, executor, /*schedule_seed=*/std::nullopt);
  ThreadDriver threads(world);
  world.run(threads);
  EXPECT_THAT(executor.step_names(1), ElementsAre("full", "from 0", "add", "all_reduce", "read"));
}

}  // namespace
}  // namespace twinrank::internal
