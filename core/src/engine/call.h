#pragma once

#include <string_view>
#include <utility>

#include "twinrank/core/internal/executor.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/rank.h"

namespace twinrank::internal {

/// One call from a description, on its way to becoming a step: it checks the operands, makes the
/// outputs, and notes what the step must wait for. Every check throws Fault.
class Call {
 public:
  /// Compute, on the rank that holds `operand`.
  Call(const char* name, const Tensor& operand, Site site);
  Call(const char* name, const Rank& rank, Site site);
  /// Communication.
  Call(const char* name, const Group& group, Site site);

  [[noreturn]] void fail(std::string_view problem) const;
  template <typename... Args>
  void require(bool holds, fmt::format_string<Args...> problem, Args&&... args) const {
    if (!holds) fail(fmt::format(problem, std::forward<Args>(args)...));
  }
  void require_given(std::string_view role, const Tensor& x) const;
  void require_axes(std::string_view role, const Tensor& x, int axes) const;
  void require_float(std::string_view role, const Tensor& x) const;
  /// A floating tensor of that shape.
  void require_float(std::string_view role, const Tensor& x, const Shape& shape) const;
  void require_type(std::string_view role, const Tensor& x, const TensorType& type) const;
  /// A vector of int32 or int64.
  void require_integers(std::string_view role, const Tensor& x) const;
  void require_float_result(DType dtype) const;
  /// Lengths that are not negative and add up to `rows`.
  void require_partition(std::string_view role, std::span<const std::int64_t> lengths,
                         std::int64_t rows) const;
  /// Their sum, for lengths that are not negative.
  std::int64_t total_rows(std::string_view role, std::span<const std::int64_t> lengths) const;

  /// An output. It takes over the memory of `spent` if that is the last handle to it.
  Tensor allocate(const TensorType& type, const Tensor& spent = {});
  /// An input or an output, as the operation holds it. No tensor gives no operand.
  Operand use(const Tensor& x);
  void wait_for(const StreamEvent& event);
  void submit(op::Operation&& operation);
  /// Blocks the description until its compute stream is empty.
  void wait_for_compute();

  /// Part of `x`, which needs no step.
  static Tensor view(const Tensor& x, const Shape& shape, std::int64_t offset_bytes);
  /// A tensor that no step has to produce.
  static Tensor adopt(RankQueue& queue, const TensorType& type, Storage storage);
  static Operand operand_of(const Tensor& x) { return Operand(x.value_); }
  /// The end of the latest step on the group's stream.
  static StreamEvent last_step(const Group& group);

 private:
  Call(const char* name, RankQueue* queue, int stream, Site site);

  RankQueue* queue_;
  Step step_;
};

}  // namespace twinrank::internal
