#pragma once

// The CPU kernel of every operation. Each kernel allocates its outputs, and then fills them.

#include <stdexcept>

#include "cpu/kernels/cpu.h"
#include "twinrank/core/internal/executor.h"

namespace twinrank::simulate {

/// Thrown by a kernel that cannot run, for example on an index that is out of range. The executor
/// turns this into a Fault, and adds the rank and the source line.
class KernelRefusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

void execute(const Cpu& cpu, const op::Fill& op);
void execute(const Cpu& cpu, const op::Upload& op);
void execute(const Cpu& cpu, const op::Read& op);
void execute(const Cpu& cpu, const op::Copy& op);
void execute(const Cpu& cpu, const op::Convert& op);
void execute(const Cpu& cpu, const op::Scale& op);
void execute(const Cpu& cpu, const op::Add& op);
void execute(const Cpu& cpu, const op::Swiglu& op);
void execute(const Cpu& cpu, const op::SwigluBackward& op);
void execute(const Cpu& cpu, const op::Matmul& op);
void execute(const Cpu& cpu, const op::Quantize& op);
void execute(const Cpu& cpu, const op::Dequantize& op);
void execute(const Cpu& cpu, const op::ScaledMatmul& op);
void execute(const Cpu& cpu, const op::Attend& op);
void execute(const Cpu& cpu, const op::FinishAttention& op);
void execute(const Cpu& cpu, const op::AttentionDelta& op);
void execute(const Cpu& cpu, const op::AttendBackward& op);
void execute(const Cpu& cpu, const op::SinksBackward& op);
void execute(const Cpu& cpu, const op::Route& op);
void execute(const Cpu& cpu, const op::RouteBackward& op);
void execute(const Cpu& cpu, const op::PlaceByKey& op);
void execute(const Cpu& cpu, const op::Dispatch& op);
void execute(const Cpu& cpu, const op::Combine& op);
void execute(const Cpu& cpu, const op::CombineBackward& op);
void execute(const Cpu& cpu, const op::SumSegments& op);
void execute(const Cpu& cpu, const op::CausalConv& op);
void execute(const Cpu& cpu, const op::CausalConvBackward& op);
void execute(const Cpu& cpu, const op::Work& op);

// A collective runs once for the whole group. `first` is member 0's operation, which selects the
// overload, and `collective` has every member's.

void execute(const Cpu& cpu, const op::AllGather& first,
             const internal::MatchedCollective& collective);
void execute(const Cpu& cpu, const op::AllReduce& first,
             const internal::MatchedCollective& collective);
void execute(const Cpu& cpu, const op::ReduceScatter& first,
             const internal::MatchedCollective& collective);
void execute(const Cpu& cpu, const op::Broadcast& first,
             const internal::MatchedCollective& collective);
void execute(const Cpu& cpu, const op::AllToAll& first,
             const internal::MatchedCollective& collective);

}  // namespace twinrank::simulate
