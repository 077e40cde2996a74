#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <utility>

#include "twinrank/core/internal/executor.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/rank.h"

namespace twinrank::internal {

/// Builds the step (the entry in a rank's stream) for one call of an operation, such as `matmul`.
/// The operation's function makes a Call, checks its operands with it, allocates its outputs, and
/// submits. Meanwhile the Call collects the events that the step must wait for. A failed check
/// throws Fault, with the operation's name and the caller's line.
class Call {
 public:
  /// A step on the compute stream of the rank that holds `operand`, or of `rank`.
  Call(const char* name, const Tensor& operand, Site site);
  Call(const char* name, const Rank& rank, Site site);
  /// A step on the group's communication stream.
  Call(const char* name, const Group& group, Site site);

  [[noreturn]] void fail(std::string_view problem) const;
  template <typename... Args>
  void require(bool holds, fmt::format_string<Args...> problem, Args&&... args) const {
    if (!holds) fail(fmt::format(problem, std::forward<Args>(args)...));
  }
  // In the checks below, `role` is what the message calls the operand, such as "q".
  void require_given(std::string_view role, const Tensor& x) const;
  void require_axes(std::string_view role, const Tensor& x, int axes) const;
  /// `x` must be a working float, which is float32, bfloat16 or float16.
  void require_float(std::string_view role, const Tensor& x) const;
  /// `x` must be a working float of that shape.
  void require_float(std::string_view role, const Tensor& x, const Shape& shape) const;
  void require_type(std::string_view role, const Tensor& x, const TensorType& type) const;
  /// `x` must be a vector of int32 or int64.
  void require_integers(std::string_view role, const Tensor& x) const;
  /// The type that the caller chose for the output must be a working float.
  void require_float_result(DType dtype) const;
  /// The lengths must not be negative, and must add up to `rows`.
  void require_partition(std::string_view role, std::span<const std::int64_t> lengths,
                         std::int64_t rows) const;
  /// The sum of the lengths, none of which may be negative.
  std::int64_t total_rows(std::string_view role, std::span<const std::int64_t> lengths) const;

  /// Makes an output. If `reusable` is the last handle to a tensor of the same size, the operation
  /// counts as in place, and takes no more memory.
  Tensor allocate(const TensorType& type, const Tensor& reusable = {});
  /// Turns an input or an output into an operand, and makes the step wait until it is ready. An
  /// empty Tensor gives an empty Operand.
  Operand use(const Tensor& x);
  void wait_for(const StreamEvent& event);
  void submit(op::Operation&& operation);
  /// Blocks the rank's host code until its compute stream is empty, like cudaStreamSynchronize.
  void wait_for_compute();

  /// A contiguous part of `x` that shares its memory, and so needs no step.
  static Tensor view(const Tensor& x, const Shape& shape, std::int64_t offset_bytes);
  /// Makes a tensor that is ready from the start, such as an input.
  static Tensor adopt(RankQueue& queue, const TensorType& type, Storage storage);
  static Operand operand_of(const Tensor& x) { return Operand(x.value_); }
  /// The end of the latest step on the group's stream.
  static StreamEvent last_step(const Group& group);
  /// The members of `group` whose indices in it differ from this rank's only along `axis`. The
  /// subgroup's name is the group's, followed by `name`.
  static Group subgroup(const Group& group, std::string_view name, Axis axis);
  /// `values[group.index()]`. Unlike asking for the index, this lets the members whose entries are
  /// equal share a program in a trace.
  static std::int64_t own_entry(const Group& group, std::span<const std::int64_t> values);
  /// Calls `round` with 0 to `rounds` - 1, on the rank that holds `group`. Every round must queue
  /// the same operations, and may pass tensors only to the next round. A trace then stores the
  /// rounds as one loop, and recording it runs only the first few.
  static void run_rounds(const Group& group, int rounds, const std::function<void(int)>& round);

 private:
  Call(const char* name, RankQueue* queue, int stream, Site site);

  RankQueue* queue_;
  Step step_;
};

}  // namespace twinrank::internal
