// Common bugs in distributed code. Each must get an error that names the bug, and the corrected
// code must run.

#include <memory>
#include <numeric>
#include <stdexcept>

#include "operations/harness.h"
#include "twinrank/core/algorithms/jagged_all_to_all.h"
#include "twinrank/core/catalogue.h"

namespace twinrank::test {
namespace {

using testing::ContainsRegex;
using testing::ThrowsMessage;

TensorType vector_of(std::int64_t size, DType dtype = DType::float32) { return {dtype, {size}}; }

TEST(Deadlock, SendBeforeReceiveIsACycle) {
  const auto swap = [](bool grouped) {
    return running(2, [=](const Rank& rank) {
      const Send send{1 - rank.index(), rank.zeros(vector_of(4))};
      const Receive receive{1 - rank.index(), vector_of(4)};
      if (grouped) {
        rank.world().exchange({send}, {receive});
      } else {
        rank.world().exchange({send}, /*receives=*/{});
        rank.world().exchange(/*sends=*/{}, {receive});
      }
    });
  };
  EXPECT_THAT(swap(/*grouped=*/false),
              throws_saying<Fault>("cycle 0 -> 1 -> 0",
                                   "ranks 0-1: waiting in exchange, to send float32[4]",
                                   "faults_test.cpp:", "one exchange"));
  EXPECT_NO_THROW(swap(/*grouped=*/true)());
}

TEST(Deadlock, ARankWithNoTokensSkipsTheAllToAll) {
  const auto exchange_rows = [](bool skip_if_empty) {
    return running(4, [=](const Rank& rank) {
      const std::vector<std::int64_t> rows =
          rank.index() == 2 ? std::vector<std::int64_t>(4) : std::vector<std::int64_t>{1, 1, 0, 1};
      if (skip_if_empty && rank.index() == 2) return;
      rank.world().all_to_all(rank.zeros({DType::float32, {rank.index() == 2 ? 0 : 3, 8}}), rows,
                              rows);
    });
  };
  EXPECT_THAT(exchange_rows(/*skip_if_empty=*/true),
              throws_saying<Fault>("waits for rank 2, which has returned",
                                   "ranks 0-1, 3: waiting in all_to_all of float32[8] rows",
                                   "rank 2: returned"));
  EXPECT_NO_THROW(exchange_rows(/*skip_if_empty=*/false)());
}

TEST(Deadlock, AnOddRingPicksItsGroupByParity) {
  // Even ranks send on group 'even' and receive on group 'odd', and odd ranks do the opposite. In a
  // ring of odd size the last rank and rank 0 are both even, so they pick different groups.
  const auto ring_of = [](int size) {
    return running(size, [=](const Rank& rank) {
      std::vector<int> members(size);
      std::iota(members.begin(), members.end(), 0);
      const Group even = rank.group("even", members, GroupStream::own);
      const Group odd = rank.group("odd", members, GroupStream::own);
      const bool is_even = rank.index() % 2 == 0;
      (is_even ? even : odd)
          .exchange({{(rank.index() + 1) % size, rank.zeros(vector_of(4))}}, /*receives=*/{});
      (is_even ? odd : even)
          .exchange(/*sends=*/{}, {{(rank.index() + size - 1) % size, vector_of(4)}});
    });
  };
  EXPECT_THAT(ring_of(3), throws_saying<Fault>(
                              "rank 2: waiting in exchange, to send float32[4] on group 'even'",
                              "rank 0: waiting in exchange, to receive float32[4] on group 'odd'",
                              "Use the same groups"));
  EXPECT_NO_THROW(ring_of(4)());
}

TEST(Deadlock, GroupsOfOneNameShowTheirMembers) {
  const auto body = [](const Rank& rank) {
    rank.group("pair", rank.index() == 0 ? std::vector{0, 1} : std::vector{1, 0})
        .all_reduce(rank.zeros(vector_of(1)));
  };
  EXPECT_THAT(running(2, body),
              throws_saying<Fault>("group 'pair' (ranks 0-1)", "group 'pair' (ranks 1, 0)"));
}

TEST(Deadlock, ThousandsOfRanksInTheSameStateShareOneLine) {
  const auto body = [](const Rank& rank) {
    read(rank.world()
             .exchange(/*sends=*/{}, {{(rank.index() + 1) % rank.world_size(), vector_of(1)}})
             .front(),
         "x");
  };
  EXPECT_THAT(running(4096, body), ThrowsMessage<Fault>(testing::MatchesRegex(
                                       "[^\n]*0 -> 1 -> 2 -> 3 -> ... -> 4093 -> 4094 -> "
                                       "4095 -> 0\n  ranks 0-4095: [^\n]*\n[^\n]*")));
}

TEST(Mismatch, CountsShowBothCallSites) {
  const auto reduce = [](std::int64_t second_count) {
    return running(2, [=](const Rank& rank) {
      if (rank.index() == 0) rank.world().all_reduce(rank.zeros(vector_of(10)));
      if (rank.index() == 1) rank.world().all_reduce(rank.zeros(vector_of(second_count)));
    });
  };
  // The source lines of the two all_reduce calls above.
  const std::string first_line = std::to_string(__LINE__ - 5);
  const std::string second_line = std::to_string(__LINE__ - 5);
  EXPECT_THAT(reduce(8),
              throws_saying<Fault>(
                  "rank 0: all_reduce (sum) of float32[10] at faults_test.cpp:" + first_line,
                  "rank 1: all_reduce (sum) of float32[8] at faults_test.cpp:" + second_line));
  EXPECT_NO_THROW(reduce(10)());
}

// The odd ranks stand for ranks whose batch is empty, and whose tensor has another integer type.
TEST(Mismatch, RanksWithNoIdsSendAnotherType) {
  const auto send_lengths = [](DType empty_ranks_type) {
    return running(4, [=](const Rank& rank) {
      const std::vector<std::int64_t> ones(4, 1);
      rank.world().all_to_all(
          rank.zeros(vector_of(4, rank.index() % 2 == 0 ? DType::int64 : empty_ranks_type)), ones,
          ones);
    });
  };
  EXPECT_THAT(send_lengths(DType::int32),
              throws_saying<Fault>("ranks 0, 2: all_to_all of int64 elements at faults_test.cpp:",
                                   "ranks 1, 3: all_to_all of int32 elements at faults_test.cpp:"));
  EXPECT_NO_THROW(send_lengths(DType::int64)());
}

TEST(Mismatch, UnevenShardsEnterAnEqualSizeCollective) {
  const auto gather = [](int tokens) {
    return running(2, [=](const Rank& rank) {
      rank.world().all_gather(rank.zeros(vector_of((tokens + 1 - rank.index()) / 2)));
    });
  };
  EXPECT_THAT(gather(7), throws_saying<Fault>("rank 0: all_gather of float32[4]",
                                              "rank 1: all_gather of float32[3]"));
  EXPECT_NO_THROW(gather(8)());
}

// In a jagged batch, a key's stride is its number of examples.
TEST(Mismatch, OneRankHasAVariableStride) {
  const auto exchange_keys = [](bool on_rank_1_only) {
    return running(2, [=](const Rank& rank) {
      const JaggedBatch batch{rank.full(vector_of(2, DType::int32), 1), rank.zeros(vector_of(2))};
      jagged_all_to_all(rank, rank.world(), batch,
                        {.key_splits = {1, 1},
                         .batch_size = 1,
                         .variable_stride = !on_rank_1_only || rank.index() == 1,
                         .stride_per_key = {1, 1}});
    });
  };
  EXPECT_THAT(
      exchange_keys(/*on_rank_1_only=*/true),
      throws_saying<Fault>("disagree about the metadata", "a fixed stride", "a variable stride"));
  EXPECT_NO_THROW(exchange_keys(/*on_rank_1_only=*/false)());
}

TEST(Misuse, AZigzagSequenceDoesNotDivide) {
  const auto ring_of = [](std::int64_t tokens) {
    return [=] {
      make_workload(find_algorithm("ring-attention-forward"), 4,
                    {{"seq", tokens}, {"layout", "zigzag"}});
    };
  };
  EXPECT_THAT(ring_of(2999), throws_saying<InputError>("2999", "must divide by 8; pad to 3000"));
  EXPECT_NO_THROW(ring_of(3000)());
}

TEST(Mismatch, KindsRootsAndReductions) {
  const auto with = [](const std::function<void(const Group&, const Tensor&)>& call) {
    return running(2, [=](const Rank& rank) { call(rank.world(), rank.zeros(vector_of(2))); });
  };
  EXPECT_THAT(with([](const Group& g, const Tensor& x) {
                if (g.index() == 0) g.all_gather(x);
                if (g.index() == 1) g.all_reduce(x);
              }),
              throws_saying<Fault>("rank 0: all_gather", "rank 1: all_reduce"));
  EXPECT_THAT(with([](const Group& g, const Tensor& x) { g.broadcast(x, g.index()); }),
              throws_saying<Fault>("from root 0", "from root 1"));
  EXPECT_THAT(with([](const Group& g, const Tensor& x) {
                g.reduce_scatter(x, g.index() == 0 ? Reduction::sum : Reduction::max);
              }),
              throws_saying<Fault>("(sum)", "(max)"));
  EXPECT_THAT(with([](const Group& g, const Tensor& x) {
                g.all_to_all(x, /*send_rows=*/{1, 1}, /*receive_rows=*/{1 + g.index(), 1});
              }),
              throws_saying<Fault>("rank 0: sends 1 elements to rank 1",
                                   "rank 1: expects 2 elements from rank 0"));
  EXPECT_THAT(with([](const Group& g, const Tensor& x) {
                g.exchange({{1 - g.index(), x}}, {{1 - g.index(), vector_of(2 + g.index())}});
              }),
              throws_saying<Fault>("rank 0: sends float32[2] to rank 1",
                                   "rank 1: expects float32[3] from rank 0"));
}

TEST(Misuse, AGlobalRankIsUsedAsAGroupIndex) {
  const auto broadcast = [](bool by_rank) {
    return running(4, [=](const Rank& rank) {
      const Group pair = Mesh(rank, {{"dp", 2}, {"tp", 2}}).along("tp");
      pair.broadcast(rank.zeros(vector_of(1)), by_rank ? rank.index() - pair.index() : 0);
    });
  };
  EXPECT_THAT(broadcast(/*by_rank=*/true),
              throws_saying<Fault>("rank 2: broadcast at faults_test.cpp:",
                                   "root 2 is outside a group of 2"));
  EXPECT_NO_THROW(broadcast(/*by_rank=*/false)());
}

TEST(Misuse, ShapeRulesNameTheCallAndTheValues) {
  const auto with = [](const std::function<void(const Rank&, const Tensor&)>& call) {
    return running(1, [=](const Rank& rank) { call(rank, rank.zeros({DType::float32, {2, 3}})); });
  };
  EXPECT_THAT(
      with([](const Rank&, const Tensor& x) { matmul(x, x); }),
      ThrowsMessage<Fault>(ContainsRegex(
          R"(rank 0: matmul at faults_test.cpp:[0-9]+: float32\[2, 3\] does not multiply float32\[2, 3\])")));
  EXPECT_THAT(with([](const Rank&, const Tensor& x) { reshape(x, {5}); }),
              throws_saying<Fault>("6 elements"));
  EXPECT_THAT(
      with([](const Rank&, const Tensor& x) { slice(x, /*axis=*/1, /*begin=*/2, /*length=*/2); }),
      throws_saying<Fault>("2 elements from index 2"));
  EXPECT_THAT(with([](const Rank&, const Tensor& x) { add(x, {}); }),
              throws_saying<Fault>("b holds no tensor"));
  EXPECT_THAT(with([](const Rank&, const Tensor& x) { sum_rows(x, /*group_rows=*/{1, 2}); }),
              throws_saying<Fault>("adds up to 3, but there are 2 rows"));
  EXPECT_THAT(with([](const Rank& rank, const Tensor&) { Mesh(rank, {{"dp", 2}}); }),
              throws_saying<Fault>("multiply to 2"));
  EXPECT_THAT(with([](const Rank& rank, const Tensor&) { rank.group("g", {0, 0}); }),
              throws_saying<Fault>("rank 0 twice"));
  EXPECT_THAT(with([](const Rank& rank, const Tensor&) { rank.work({.name = "adam"}); }),
              throws_saying<Fault>("'adam' has a cost but no values"));
}

TEST(Misuse, TensorsStayWithTheirRankAndRun) {
  Tensor kept;
  const auto body = [&](const Rank& rank) {
    const Tensor own = rank.zeros(vector_of(1));
    if (rank.index() == 0) kept = own;
    add(own, kept);
  };
  EXPECT_THAT(running(2, body), throws_saying<Fault>("rank 1: add", "belongs to another rank"));
  EXPECT_THAT([&] { add(kept, kept); }, throws_saying<Fault>("no tensor of this run"));
}

TEST(Exception, NamesItsRankAndUnwindsTheOthers) {
  // Each rank holds a copy of `token` on its stack, so the use count returns to 1 only if every
  // stack has been unwound.
  const auto token = std::make_shared<int>();
  const auto body = [&](const Rank& rank) {
    const std::vector held(1, token);
    read(rank.world().all_reduce(rank.zeros(vector_of(1))), "first");
    if (rank.index() == 5) throw std::out_of_range("no such layer");
    read(rank.world().all_reduce(rank.zeros(vector_of(1))), "second");
  };
  EXPECT_THAT(running(8, body), throws_saying<Fault>("rank 5: no such layer"));
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_THAT(running(1, [](const Rank&) { throw InputError("too long"); }),
              throws_saying<InputError>("rank 0: too long"));
}

TEST(JaggedLayouts, RefuseANegativeSplit) {
  const auto body = [](const Rank& rank) {
    const Tensor none = rank.zeros({DType::int64, {0}});
    jagged_all_to_all(rank, rank.world(), {none, none}, {.key_splits = {-1, 3}});
  };
  EXPECT_THAT(running(2, body), throws_saying<InputError>("key_splits holds -1"));
}

}  // namespace
}  // namespace twinrank::test
