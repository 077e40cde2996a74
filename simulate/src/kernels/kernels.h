#pragma once

// The CPU body of every operation. Each gives its outputs their memory, and fills them.

#include <stdexcept>

#include "simd/primitives.h"
#include "twinrank/core/internal/executor.h"

namespace twinrank::simulate {

/// An operation that cannot be carried out. The executor adds the rank and the source line.
class KernelRefusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

void execute(const Primitives& simd, const op::Fill& op);
void execute(const Primitives& simd, const op::Upload& op);
void execute(const Primitives& simd, const op::Read& op);
void execute(const Primitives& simd, const op::Copy& op);
void execute(const Primitives& simd, const op::Convert& op);
void execute(const Primitives& simd, const op::Scale& op);
void execute(const Primitives& simd, const op::Add& op);
void execute(const Primitives& simd, const op::Swiglu& op);
void execute(const Primitives& simd, const op::SwigluBackward& op);
void execute(const Primitives& simd, const op::Matmul& op);
void execute(const Primitives& simd, const op::Attend& op);
void execute(const Primitives& simd, const op::FinishAttention& op);
void execute(const Primitives& simd, const op::AttentionDelta& op);
void execute(const Primitives& simd, const op::AttendBackward& op);
void execute(const Primitives& simd, const op::Route& op);
void execute(const Primitives& simd, const op::RouteBackward& op);
void execute(const Primitives& simd, const op::PlaceByKey& op);
void execute(const Primitives& simd, const op::Dispatch& op);
void execute(const Primitives& simd, const op::Combine& op);
void execute(const Primitives& simd, const op::CombineBackward& op);
void execute(const Primitives& simd, const op::SumSegments& op);
void execute(const Primitives& simd, const op::CausalConv& op);
void execute(const Primitives& simd, const op::CausalConvBackward& op);
void execute(const Primitives& simd, const op::Work& op);

// `first` is the first member's operation.

void execute(const Primitives& simd, const op::AllGather& first, const internal::Meeting& meeting);
void execute(const Primitives& simd, const op::AllReduce& first, const internal::Meeting& meeting);
void execute(const Primitives& simd, const op::ReduceScatter& first,
             const internal::Meeting& meeting);
void execute(const Primitives& simd, const op::Broadcast& first, const internal::Meeting& meeting);
void execute(const Primitives& simd, const op::AllToAll& first, const internal::Meeting& meeting);

}  // namespace twinrank::simulate
