// The DeepEP dispatcher, which spends NVLink's bandwidth to save the network's. A token takes two
// hops, each an all-to-all:
//
// 1. It crosses the network once for each node that holds any of its experts. In that node it goes
//    to the rank with its own rank's index, so it stays on one rail.
// 2. That rank forwards it over NVLink, once to each rank that holds any of its experts.
//
// Only there is it copied for each expert. The results retrace the hops, and are summed before each
// one, so a hop carries as many rows back as it carried out. docs/arithmetic.md orders the sums.

#include "algorithms/moe/deepep.h"

#include <numeric>
#include <utility>

#include "algorithms/moe/count_table.h"
#include "engine/call.h"
#include "twinrank/core/internal/deepep_nodes.h"
#include "twinrank/core/internal/routing.h"
#include "twinrank/core/ops.h"

namespace twinrank {

int internal::deepep_node_size(int group_size, std::int64_t ranks_per_node) {
  constexpr int kUsualNode = 8;
  if (ranks_per_node == 0) {
    return group_size <= kUsualNode ? group_size : std::gcd(group_size, kUsualNode);
  }
  if (ranks_per_node >= group_size) return group_size;
  if (group_size % ranks_per_node != 0) {
    refuse("ranks_per_node is {}, which does not divide a group of {} ranks; use a divisor of {}",
           ranks_per_node, group_size, group_size);
  }
  return static_cast<int>(ranks_per_node);
}

namespace moe {
namespace {

std::int64_t total_of(const Counts& counts) {
  return std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
}

/// Every rank's count of the tokens that want each expert, each rank and each node, from which a
/// rank derives the split sizes of both hops. Ranks are numbered by their index in the group.
class DispatchCounts {
 public:
  DispatchCounts(const Group& group, const ExpertLayout& experts, const Tensor& chosen,
                 int node_size)
      : experts_(experts),
        self_(group.index()),
        ranks_(group.size()),
        node_size_(node_size),
        nodes_(ranks_ / node_size) {
    const Tensor own =
        concat({place_by_key(chosen, experts.total).counts,
                internal::place_sparse(chosen, {ranks_, experts.local}).counts,
                internal::place_sparse(chosen, {nodes_, experts.local * node_size}).counts},
               /*axis=*/0);
    table_ = CountTable(group.all_gather(own), "dispatch_counts");
  }

  /// The first hop's members are the ranks with this rank's index in each node.
  void split_between_nodes(Hop& hop) const {
    for (int node = 0; node < nodes_; ++node) {
      hop.send_rows.push_back(for_node(self_, node));
      hop.receive_rows.push_back(for_node(rank_at(node, self_ % node_size_), self_ / node_size_));
    }
  }

  /// The second hop's members are the ranks of this node.
  void split_within_node(Hop& hop) const {
    for (int index = 0; index < node_size_; ++index) {
      const int peer = rank_at(self_ / node_size_, index);
      hop.send_rows.push_back(forwarded(self_, peer));
      hop.receive_rows.push_back(forwarded(peer, self_));
    }
  }

  Counts expert_rows() const {
    Counts rows(experts_.local);
    for (int sender = 0; sender < ranks_; ++sender) {
      for (std::int64_t e = 0; e < experts_.local; ++e) {
        rows[e] += entry(sender, (self_ * experts_.local) + e);
      }
    }
    return rows;
  }

 private:
  int rank_at(int node, int index) const { return (node * node_size_) + index; }

  std::int64_t entry(int sender, std::int64_t column) const { return table_.row(sender)[column]; }

  std::int64_t for_node(int sender, int node) const {
    return entry(sender, experts_.total + ranks_ + node);
  }

  /// A rank forwards the tokens of all the ranks on its rail.
  std::int64_t forwarded(int forwarder, int receiver) const {
    std::int64_t tokens = 0;
    for (int node = 0; node < nodes_; ++node) {
      tokens += entry(rank_at(node, forwarder % node_size_), experts_.total + receiver);
    }
    return tokens;
  }

  ExpertLayout experts_;
  int self_;
  int ranks_;
  int node_size_;
  int nodes_;
  CountTable table_;
};

}  // namespace

Pending<Tensor> Hop::send(const Tensor& tokens) const {
  Tensor rows = internal::dispatch_sparse(tokens, positions, total_of(send_rows));
  Tensor arrived = group.all_to_all(rows, send_rows, receive_rows);
  return Pending<Tensor>(
      [send_buffer = std::move(rows), arrived = std::move(arrived)] { return arrived; });
}

Tensor Hop::send_back(const Tensor& rows) const {
  return group.all_to_all(rows, receive_rows, send_rows);
}

Tensor Hop::sum(const Tensor& returned, DType dtype) const {
  return internal::combine_sparse(returned, positions, /*weights=*/{}, dtype);
}

DeepEpDispatcher::DeepEpDispatcher(const Group& group, const ExpertLayout& experts,
                                   const Routing& routing, int ranks_per_node, bool saves)
    : routing_weights_(routing.weights), saves_(saves) {
  const DispatchCounts counts(group, experts, routing.experts, ranks_per_node);
  const int nodes = group.size() / ranks_per_node;
  const std::int64_t node_experts = experts.local * ranks_per_node;
  // Each hop places the tokens by the choices that the hop before it delivered.
  Tensor chosen = routing.experts;
  const auto take = [&](Hop hop, const internal::Destinations& destinations) {
    hop.positions = internal::place_sparse(chosen, destinations).positions;
    chosen = hop.send(chosen).wait();
    routing_weights_ = hop.send(routing_weights_).wait();
    hops_.push_back(std::move(hop));
  };
  if (nodes > 1) {
    Hop hop{internal::Call::subgroup(group, internal::kDeepEpRailGroup,
                                     {.stride = ranks_per_node, .size = nodes})};
    counts.split_between_nodes(hop);
    take(std::move(hop), {.count = nodes, .experts_each = node_experts});
  }
  if (ranks_per_node > 1) {
    Hop hop{internal::Call::subgroup(group, internal::kDeepEpNodeGroup,
                                     {.stride = 1, .size = ranks_per_node})};
    counts.split_within_node(hop);
    take(std::move(hop), {.count = ranks_per_node,
                          .experts_each = experts.local,
                          .first_expert = group.index() / ranks_per_node * node_experts});
  }
  const internal::Destinations local{.count = experts.local,
                                     .first_expert = group.index() * experts.local};
  positions_ = internal::place_sparse(chosen, local).positions;
  expert_rows_ = counts.expert_rows();
  row_count_ = total_of(expert_rows_);
  if (experts.share_weights) expert_rows_.clear();
}

Pending<Tensor> DeepEpDispatcher::dispatch(const Tensor& tokens) const {
  return Pending<Tensor>([this, arriving = send_to_ranks(tokens)]() mutable {
    return internal::dispatch_sparse(arriving.wait(), positions_, row_count_);
  });
}

Tensor DeepEpDispatcher::combine(Tensor rows) {
  const DType dtype = rows.dtype();
  if (saves_) expert_outputs_ = rows;
  rows = internal::combine_sparse(rows, positions_, routing_weights_, dtype);
  rows = return_to_tokens(std::move(rows));
  return hops_.front().sum(rows, dtype);
}

Pending<CombineGradients> DeepEpDispatcher::combine_backward(const Tensor& grad_out,
                                                             bool fp8) const {
  const SendRows send = std::bind_front(&DeepEpDispatcher::send_to_ranks, this);
  return Pending<CombineGradients>(
      [this, arriving = send_gradients(grad_out, fp8, send)]() mutable {
        CombineGradients grad = internal::combine_sparse_backward(arriving.wait(), expert_outputs_,
                                                                  positions_, routing_weights_);
        // Only one rank has a weight's gradient, and the others give 0, so these sums are exact.
        const Tensor returned = return_to_tokens(std::move(grad.weights));
        return CombineGradients{std::move(grad.rows), hops_.front().sum(returned, DType::float32)};
      });
}

Tensor DeepEpDispatcher::return_gradients(Tensor grad_rows) const {
  grad_rows = internal::combine_sparse(grad_rows, positions_, /*weights=*/{}, grad_rows.dtype());
  return return_to_tokens(std::move(grad_rows));
}

Tensor DeepEpDispatcher::sum_gradients(const Tensor& returned) const {
  return hops_.front().sum(returned, DType::float32);
}

/// Gives each token that wants any of this rank's experts, once. The caller's compute overlaps the
/// first hop, which is the slower one.
Pending<Tensor> DeepEpDispatcher::send_to_ranks(const Tensor& tokens) const {
  return Pending<Tensor>([this, first_hop = hops_.front().send(tokens)]() mutable {
    const Tensor arrived = first_hop.wait();
    return hops_.size() > 1 ? hops_.back().send(arrived).wait() : arrived;
  });
}

/// The inverse of `send_to_ranks`, but for the sum after the first hop.
Tensor DeepEpDispatcher::return_to_tokens(Tensor sums) const {
  if (hops_.size() > 1) {
    sums = hops_.back().send_back(sums);
    sums = hops_.back().sum(sums, sums.dtype());
  }
  return hops_.front().send_back(sums);
}

}  // namespace moe
}  // namespace twinrank
