#pragma once

// The interface that a back end implements. The engine runs every rank's host code, which queues
// operations, called steps, on the rank's streams. The engine also matches the ranks' communication
// and finds their deadlocks. It gives the executor a step only after every step that the step
// depends on, so an executor needs no scheduler of its own.

#include <boost/container/small_vector.hpp>
#include <compare>
#include <cstdint>
#include <list>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/internal/operation.h"

namespace twinrank::internal {

/// One dimension of a device mesh: `size` ranks that are `stride` apart. A rank's coordinate on it
/// is `index_of(rank)`.
struct Axis {
  int index_of(int rank) const { return rank / stride % size; }
  bool operator==(const Axis&) const = default;

  int stride = 1;
  int size = 1;
};

/// A group's ranks, by their index in the group. Evenly spaced ranks, as on every mesh axis, are
/// stored as three numbers and not as a list.
class Members {
 public:
  Members(int first, int stride, int size);
  explicit Members(const std::vector<int>& ranks);

  int size() const { return size_; }
  int operator[](int index) const {
    return irregular_.empty() ? first_ + (index * stride_) : irregular_[index];
  }
  /// Whether the group is a whole line of a device mesh: all the ranks that differ only in their
  /// coordinate on `axis()`.
  bool is_axis() const { return irregular_.empty() && stride_ > 0 && axis().index_of(first_) == 0; }
  Axis axis() const { return {stride_, size_}; }
  /// With `distance` added to each rank.
  Members moved_by(int distance) const;
  bool lie_within(int world_size) const;
  std::strong_ordering operator<=>(const Members&) const = default;

 private:
  int first_ = 0;
  int stride_ = 1;
  int size_ = 0;
  /// Empty if the ranks are evenly spaced.
  std::vector<int> irregular_;
};

/// Two ranks' Group handles refer to the same communicator if all of these fields are equal.
struct GroupIdentity {
  std::string name;
  Members members;
  /// Whether the group has a stream to itself, instead of the shared communication stream.
  bool own_stream = false;

  std::strong_ordering operator<=>(const GroupIdentity&) const = default;
};

/// One queued operation on one rank.
struct Step {
  op::Operation operation;
  /// The function that queued the step, and the line that called it.
  const char* name = "";
  Site site;
  int rank = 0;
  /// The event that marks the step's completion: its stream, and its position there from 1.
  StreamEvent end;
  /// What the step waits for on the rank's other streams.
  boost::container::small_vector<StreamEvent, 2> waits;
  /// For communication: the group, and this rank's index in it.
  const GroupIdentity* group = nullptr;
  int group_rank = 0;
  /// The engine's state for the group, which executors do not use.
  Communicator* communicator = nullptr;
  /// The step's position among the rank's steps on all streams, counted from 0.
  std::int64_t number = 0;
  /// The step's outputs, which are listed only for an executor that `wants_results`.
  std::vector<Operand> results;
};

/// Consecutive steps of one rank's compute stream, all of which are ready to run in order.
using ComputeTask = std::list<Step>;

/// One collective that every member has reached: each member's step, by its index in the group.
/// The engine has checked that their kinds, types and shapes agree.
using MatchedCollective = std::vector<const Step*>;

/// A send and its matching receive. The engine has checked that their types and shapes agree.
struct Transfer {
  const Step* sender = nullptr;
  const op::Message* sent = nullptr;
  const Step* receiver = nullptr;
  const op::Message* received = nullptr;
};

struct RankTensor {
  int rank = 0;
  Operand tensor;
};

class Executor {
 public:
  virtual ~Executor() = default;

  /// How many tasks the executor can usefully run at once.
  virtual int threads() const { return 1; }

  /// The tasks do not depend on each other. The executor may erase each step that it has run,
  /// which frees the operands that nothing else needs.
  virtual void compute(std::span<ComputeTask> tasks) = 0;
  /// The collectives do not depend on each other.
  virtual void run_collectives(std::span<const MatchedCollective> collectives) = 0;
  /// Moves one message. An exchange has finished once all its messages have been passed here.
  virtual void transfer(const Transfer& transfer) = 0;

  /// Whether each step must list its outputs in `Step::results`.
  virtual bool wants_results() const { return false; }
  /// Waits for all steps so far, and copies these tensors to the host. The default is for executors
  /// whose tensors are already in host memory.
  virtual std::vector<Array> to_host(std::span<const RankTensor> tensors);
};

/// The operation of one member of a collective, whose kind the caller knows to be `Op`.
template <typename Op>
const Op& member_op(const MatchedCollective& collective, std::int64_t index) {
  return std::get<Op>(std::get<op::Collective>(collective[index]->operation));
}

/// Throws Fault, for a step whose values or kind the executor cannot accept.
[[noreturn]] void reject_step(const Step& step, const std::string& reason);

}  // namespace twinrank::internal
