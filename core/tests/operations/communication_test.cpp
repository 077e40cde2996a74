// Point-to-point messages, groups and collectives, on every back end.

#include "operations/harness.h"
#include "support/twins.h"

namespace twinrank::test {
namespace {

using testing::ElementsAre;

/// A tensor that holds one integer.
Tensor number(const Rank& rank, int value) { return rank.upload(integers({1}, {value})); }

using RankResult = std::function<Tensor(const Rank&)>;

/// Runs `body` on every rank, and concatenates the ranks' integer results.
std::vector<std::int64_t> all_outputs(int world_size, const RankResult& body,
                                      const Backend& backend) {
  std::vector<std::int64_t> all;
  const Description description = [&](const Rank& rank, const Tensors&) {
    return Tensors{{"y", body(rank)}};
  };
  for (const Arrays& outputs : run(std::vector<Arrays>(world_size), description, backend)) {
    std::ranges::copy(outputs.at("y").integers(), std::back_inserter(all));
  }
  return all;
}

/// Like the function above, but runs every configuration of the back end's communication code, and
/// expects them to agree.
std::vector<std::int64_t> all_outputs(int world_size, const RankResult& body) {
  std::vector<std::int64_t> all = all_outputs(world_size, body, *default_backend());
  for (const auto& [name, backend] : world_variants()) {
    EXPECT_EQ(all_outputs(world_size, body, *backend), all) << name;
  }
  return all;
}

TEST(Shift, GoesEitherWayRoundTheRing) {
  const auto by = [](int distance) {
    return
        [=](const Rank& rank) { return rank.world().shift(number(rank, rank.index()), distance); };
  };
  EXPECT_THAT(all_outputs(4, by(1)), ElementsAre(3, 0, 1, 2));
  EXPECT_THAT(all_outputs(4, by(-5)), ElementsAre(1, 2, 3, 0));
  EXPECT_THAT(all_outputs(1, by(1)), ElementsAre(0));
}

TEST(Exchange, MatchesMessagesInOrderAcrossCalls) {
  const auto body = [](const Rank& rank) {
    const Group world = rank.world();
    const Receive from_rank_0{.peer = 0, .type = {DType::int64, {1}}};
    if (rank.index() == 0) {
      const std::vector<Send> sends = {{.peer = 1, .tensor = number(rank, 10)},
                                       {.peer = 0, .tensor = number(rank, 99)},
                                       {.peer = 1, .tensor = number(rank, 11)},
                                       {.peer = 1, .tensor = number(rank, 12)}};
      return world.exchange(sends, {from_rank_0}).front();
    }
    std::vector<Tensor> received = world.exchange(/*sends=*/{}, {from_rank_0, from_rank_0});
    received.push_back(world.exchange(/*sends=*/{}, {from_rank_0}).front());
    return concat(received, 0);
  };
  // Each seed runs the ranks in another order.
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    EXPECT_THAT(all_outputs(2, body, *default_backend(seed)), ElementsAre(99, 10, 11, 12))
        << "seed " << seed;
  }
}

TEST(Exchange, NeverLetsAReceiverChangeTheSendersTensor) {
  const Description description = [](const Rank& rank, const Tensors&) {
    const Tensor mine = rank.full({DType::float32, {1}}, 1);
    return Tensors{{"mine", mine}, {"sum", add(rank.world().shift(mine, 1), mine)}};
  };
  for (const Arrays& out : run(std::vector<Arrays>(2), description)) {
    EXPECT_TRUE(same_bits(out, {{"mine", floats({1}, {1})}, {"sum", floats({1}, {2})}}));
  }
}

// Rank r contributes bit r, so each sum is a bit mask of the group's members.
TEST(Mesh, GivesGroupsAlongEachAxis) {
  const auto along = [](const char* axis) {
    return [=](const Rank& rank) {
      return Mesh(rank, {{"dp", 2}, {"cp", 3}})
          .along(axis)
          .all_reduce(number(rank, 1 << rank.index()));
    };
  };
  EXPECT_THAT(all_outputs(6, along("cp")), ElementsAre(7, 7, 7, 56, 56, 56));
  EXPECT_THAT(all_outputs(6, along("dp")), ElementsAre(9, 18, 36, 9, 18, 36));
}

TEST(Group, TakesAnyListOfRanksInItsOrder) {
  const auto body = [](const Rank& rank) {
    const Tensor self = number(rank, rank.index());
    return rank.index() == 1 ? self : rank.group("some", {3, 0, 2}).all_gather(self);
  };
  EXPECT_THAT(all_outputs(4, body), ElementsAre(3, 0, 2, 1, 3, 0, 2, 3, 0, 2));
}

TEST(Group, WithItsOwnStreamOvertakesABlockedGroup) {
  // Rank 1 needs the all-reduce first, but rank 0 queues it after 100 shifts, which is far more
  // than the engine normally lets a rank run ahead.
  const auto body = [](const Rank& rank) {
    const Group own = rank.group("own", {0, 1}, GroupStream::own);
    const Tensor one = number(rank, 1);
    Tensor total = rank.index() == 1 ? own.all_reduce(one) : one;
    for (int i = 0; i < 100; ++i) total = rank.world().shift(total, 1);
    return rank.index() == 0 ? own.all_reduce(one) : total;
  };
  EXPECT_THAT(all_outputs(2, body), ElementsAre(2, 2));
}

TEST(Collectives, MoveAndReduceIntegers) {
  const auto pair = [](const Rank& rank) {
    return rank.upload(integers({2}, {rank.index() + 1, -rank.index()}, DType::int32));
  };
  EXPECT_THAT(
      all_outputs(2, [&](const Rank& rank) { return rank.world().reduce_scatter(pair(rank)); }),
      ElementsAre(3, -1));
  EXPECT_THAT(
      all_outputs(
          2, [&](const Rank& rank) { return rank.world().all_reduce(pair(rank), Reduction::max); }),
      ElementsAre(2, 0, 2, 0));
  EXPECT_THAT(
      all_outputs(
          2, [&](const Rank& rank) { return rank.world().all_reduce(pair(rank), Reduction::min); }),
      ElementsAre(1, -1, 1, -1));
  EXPECT_THAT(
      all_outputs(3,
                  [&](const Rank& rank) { return rank.world().broadcast(pair(rank), /*root=*/1); }),
      ElementsAre(2, -1, 2, -1, 2, -1));
}

TEST(AllToAll, TakesUnevenAndEmptyParts) {
  const auto body = [](const Rank& rank) {
    // rows[i][j] is how many rows rank i sends to rank j.
    const std::vector<std::vector<std::int64_t>> rows = {{1, 0, 2}, {0, 0, 0}, {2, 0, 1}};
    const int self = rank.index();
    const Array x = self == 1 ? integers({0}, {})
                              : integers({3}, {self * 10L, (self * 10L) + 1, (self * 10L) + 2});
    return rank.world().all_to_all(rank.upload(x), rows[self],
                                   {rows[0][self], rows[1][self], rows[2][self]});
  };
  EXPECT_THAT(all_outputs(3, body), ElementsAre(0, 20, 21, 1, 2, 22));
}

/// Checks an all-reduce, and a reduce-scatter followed by an all-gather, against the twin: a naive
/// scalar reduction that both must match bit for bit. The first axis of `type` is the world size.
void expect_reduces(const TensorType& type, Reduction reduction, const Backend& backend) {
  std::vector<Array> members;
  std::vector<Arrays> inputs;
  for (int rank = 0; rank < type.shape[0]; ++rank) {
    members.push_back(edge_case_array(std::to_string(rank), type, /*count=*/9));
    inputs.push_back({{"x", members.back()}});
  }
  const Array wanted = twin::reduce(members, reduction);
  const Description description = [&](const Rank& rank, const Tensors& in) {
    const Group world = rank.world();
    return Tensors{{"whole", world.all_reduce(in.at("x"), reduction)},
                   {"parts", world.all_gather(world.reduce_scatter(in.at("x"), reduction))}};
  };
  for (const Arrays& out : run(inputs, description, backend)) {
    EXPECT_TRUE(same_bits(out, {{"whole", wanted}, {"parts", wanted}}));
  }
}

TEST(Reductions, EqualTheirTwin) {
  for (const auto& [name, backend] : world_variants()) {
    SCOPED_TRACE(name);
    for (const DType dtype : kFloatTypes) {
      for (const Reduction reduction :
           {Reduction::sum, Reduction::mean, Reduction::max, Reduction::min, Reduction::product}) {
        for (const Shape& shape : {Shape{2, 0}, Shape{3, 5}, Shape{7, 1099}}) {
          expect_reduces({dtype, shape}, reduction, *backend);
        }
      }
    }
  }
}

}  // namespace
}  // namespace twinrank::test
