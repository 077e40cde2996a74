#pragma once

// What a back end implements. Core runs the descriptions, matches their communication and finds
// their faults. It hands an executor each step once everything that the step waits for has been
// handed over, so an executor needs no scheduling of its own.

#include <boost/container/small_vector.hpp>
#include <compare>
#include <cstdint>
#include <list>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/internal/operation.h"

namespace twinrank::internal {

/// One digit of a rank's number, as a mesh has it.
struct Axis {
  int index_of(int rank) const { return rank / stride % size; }
  bool operator==(const Axis&) const = default;

  int stride = 1;
  int size = 1;
};

/// A group's ranks in order. An even spacing, as every mesh axis has, takes no list.
class Members {
 public:
  Members(int first, int stride, int size);
  explicit Members(const std::vector<int>& ranks);

  int size() const { return size_; }
  int operator[](int index) const {
    return irregular_.empty() ? first_ + (index * stride_) : irregular_[index];
  }
  /// Whether they are all the ranks that differ in one digit alone.
  bool is_axis() const { return irregular_.empty() && stride_ > 0 && axis().index_of(first_) == 0; }
  Axis axis() const { return {stride_, size_}; }
  std::strong_ordering operator<=>(const Members&) const = default;

 private:
  int first_ = 0;
  int stride_ = 1;
  int size_ = 0;
  std::vector<int> irregular_;
};

/// What makes two ranks' handles the same group.
struct GroupIdentity {
  std::string name;
  Members members;
  bool own_stream = false;

  std::strong_ordering operator<=>(const GroupIdentity&) const = default;
};

/// An operation in its place on one rank.
struct Step {
  op::Operation operation;
  /// The name of the function that queued it.
  const char* name = "";
  Site site;
  int rank = 0;
  /// Its stream, and its own number there, from 1.
  StreamEvent end;
  /// What it waits for on the rank's other streams.
  boost::container::small_vector<StreamEvent, 2> waits;
  /// For communication: the group, and the rank's index in it.
  const GroupIdentity* group = nullptr;
  int index = 0;
  /// Core's own record of the group.
  Communicator* communicator = nullptr;
  /// Its place among all the rank's steps, from 0.
  std::int64_t number = 0;
  /// Its outputs, only for an executor that `wants_results`.
  std::vector<Operand> results;
};

/// Consecutive compute steps of one rank.
using Chain = std::list<Step>;

/// One collective: every member's step, by group index. They are known to agree.
using MatchedCollective = std::vector<const Step*>;

/// A send and the receive that it matched, whose types are known to agree.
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

  /// How many chains it can usefully run at once.
  virtual int threads() const { return 1; }

  /// Chains do not depend on each other. An executor may drop each step that it has carried out,
  /// which frees the operands that nothing else needs.
  virtual void compute(std::span<Chain> chains) = 0;
  /// Nor do collectives.
  virtual void run_collectives(std::span<const MatchedCollective> collectives) = 0;
  /// An exchange is finished once all its messages have been handed over.
  virtual void transfer(const Transfer& transfer) = 0;

  virtual bool wants_results() const { return false; }
  /// Waits for all that was handed over, and gives these values. The default suits host memory.
  virtual std::vector<Array> to_host(std::span<const RankTensor> tensors);
};

/// The operation of one member of a collective whose kind is known.
template <typename Op>
const Op& member_op(const MatchedCollective& collective, std::int64_t index) {
  return std::get<Op>(std::get<op::Collective>(collective[index]->operation));
}

/// Throws Fault, for a step whose values or kind the executor cannot accept.
[[noreturn]] void reject_step(const Step& step, const std::string& reason);

}  // namespace twinrank::internal
