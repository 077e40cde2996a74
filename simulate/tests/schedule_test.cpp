// Pipeline schedules, against the bubbles and the memory that their papers derive.

#include <gmock/gmock.h>

#include <numeric>

#include "planning/schedules/chunks.h"
#include "planning/schedules/schedule_time.h"

namespace twinrank::simulate {
namespace {

/// Each stage takes 1 s for each of its three kinds of work, whatever its number of chunks.
double schedule_seconds(const PipelineShape& shape) {
  const double share = 1.0 / shape.interleave;
  const std::vector<PassSeconds> chunks(shape.chunks(), {share, share, share});
  return std::ranges::max(
      run_schedule(ScheduleTable(shape), chunks, 0, std::vector<double>(shape.stages)));
}

int most_in_flight(const std::vector<Action>& actions) {
  int held = 0;
  int most = 0;
  for (const Action& action : actions) {
    held += (action.kind == Action::Kind::forward ? 1 : 0) - (action.frees_activations() ? 1 : 0);
    most = std::max(most, held);
  }
  return most;
}

TEST(Schedule, HasItsPublishedBubble) {
  // 1F1B idles for (p - 1)(F + B + W) / v.
  for (const int interleave : {1, 2, 5}) {
    EXPECT_NEAR(schedule_seconds({Schedule::one_f_one_b, 4, interleave, 8}),
                24 + (9.0 / interleave), 1e-9);
  }
  // ZB-H1 idles for (p - 1)(F + B - W).
  EXPECT_NEAR(schedule_seconds({Schedule::zero_bubble, 4, 1, 8}), 24 + 3, 1e-9);
  // DualPipeV idles for (p - 1)(F&B + B - 3W), with the times of a chunk and B for both gradients.
  EXPECT_LE(schedule_seconds({Schedule::dualpipev, 4, 2, 16}), 48 + (3 * (1.5 + 1 - 1.5)) + 1e-9);
}

TEST(Schedule, HoldsItsPublishedActivations) {
  const auto in_flight = [](const PipelineShape& shape) {
    std::vector<int> counts;
    for (const auto& actions : ScheduleTable(shape).by_stage)
      counts.push_back(most_in_flight(actions));
    return counts;
  };
  EXPECT_THAT(in_flight({Schedule::one_f_one_b, 4, 1, 16}), testing::ElementsAre(4, 3, 2, 1));
  EXPECT_THAT(in_flight({Schedule::one_f_one_b, 4, 3, 16}), testing::ElementsAre(15, 13, 11, 9));
  EXPECT_THAT(in_flight({Schedule::zero_bubble, 4, 1, 16}), testing::Each(4));
  EXPECT_THAT(in_flight({Schedule::dualpipev, 4, 2, 16}), testing::Each(9));
}

void expect_every_pass_once(const PipelineShape& shape) {
  const std::vector<PassSeconds> chunks(shape.chunks(), {1, 10, 100});
  std::vector<double> seconds(static_cast<std::size_t>(shape.chunks()) * shape.micro_batches);
  run_schedule(ScheduleTable(shape), chunks, 0.5, std::vector<double>(shape.stages),
               [&](int stage, const Action& action, double start, double end) {
                 EXPECT_EQ(stage, shape.stage_of(action.chunk));
                 seconds.at((action.micro_batch * shape.chunks()) + action.chunk) += end - start;
               });
  EXPECT_THAT(seconds, testing::Each(111));
}

TEST(Schedule, RunsEveryPassOnceWithoutDeadlock) {
  for (int stages = 1; stages <= 7; ++stages) {
    for (int micro_batches = 1; micro_batches <= (3 * stages) + 2; ++micro_batches) {
      SCOPED_TRACE(testing::Message()
                   << stages << " stages, " << micro_batches << " micro-batches");
      for (const int interleave : {1, 2, 3}) {
        expect_every_pass_once({Schedule::one_f_one_b, stages, interleave, micro_batches});
        expect_every_pass_once({Schedule::zero_bubble, stages, interleave, micro_batches});
      }
      if (micro_batches >= 2 * stages)
        expect_every_pass_once({Schedule::dualpipev, stages, 2, micro_batches});
    }
  }
}

TEST(Chunks, LeaveRoomForTheEmbeddingAndTheHead) {
  EXPECT_THAT(balanced_layers(8, 4, 1), testing::Each(2));
  EXPECT_THAT(balanced_layers(6, 4, 1), testing::ElementsAre(1, 2, 2, 1));
  EXPECT_THAT(balanced_layers(13, 4, 3), testing::ElementsAre(4, 4, 4, 1));
  EXPECT_THAT(balanced_layers(2, 4, 1), testing::ElementsAre(0, 1, 1, 0));
  for (int layers = 1; layers <= 40; ++layers) {
    for (int chunks = 1; chunks <= layers + 2; ++chunks) {
      const std::vector<std::int64_t> counts = balanced_layers(layers, chunks, layers % 5);
      ASSERT_EQ(std::reduce(counts.begin(), counts.end()), layers);
      for (int chunk = 1; chunk + 1 < chunks; ++chunk) ASSERT_GT(counts[chunk], 0);
    }
  }
}

}  // namespace
}  // namespace twinrank::simulate
