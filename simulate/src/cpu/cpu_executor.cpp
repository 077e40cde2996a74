// Runs the work that the scheduler hands over: kernels, matched collectives and matched sends.

#include "cpu/cpu_executor.h"

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/parallel.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {

int CpuExecutor::threads() const { return available_threads(); }

// A task is one rank's consecutive compute steps. Tasks run in parallel, and each task's steps run
// in order.
void CpuExecutor::compute(std::span<internal::ComputeTask> tasks) {
  std::int64_t steps = 0;
  for (const internal::ComputeTask& task : tasks) steps += std::ssize(task);
  parallel_each(std::ssize(tasks), kTaskCost, [&](std::int64_t index) {
    for (internal::ComputeTask& task = tasks[index]; !task.empty(); task.pop_front()) {
      try {
        std::visit([&](const auto& op) { execute(cpu_, op); },
                   std::get<op::Compute>(task.front().operation));
        if (reads_ != nullptr) keep_read(task.front());
      } catch (const KernelRefusal& refusal) {
        internal::reject_step(task.front(), refusal.what());
      } catch (const ResourceError& error) {
        throw ResourceError(
            fmt::format("rank {}: {}: {}", task.front().rank, task.front().name, error.what()));
      }
    }
  });
  if (on_computed_) on_computed_(steps);
}

/// If the step is a `read`, which copies a tensor to the host, records the values that it returned.
void CpuExecutor::keep_read(const internal::Step& step) {
  const auto* read = std::get_if<op::Read>(&std::get<op::Compute>(step.operation));
  if (read == nullptr) return;
  const std::scoped_lock lock(reads_mutex_);
  (*reads_)[{step.rank, read->name}].push_back(*read->result);
}

void CpuExecutor::run_collectives(std::span<const internal::MatchedCollective> collectives) {
  parallel_each(std::ssize(collectives), kTaskCost, [&](std::int64_t index) {
    const internal::MatchedCollective& collective = collectives[index];
    std::visit([&](const auto& first) { execute(cpu_, first, collective); },
               std::get<op::Collective>(collective.front()->operation));
  });
}

// A tensor that is shared is never overwritten, so the receiver can share the sender's memory.
void CpuExecutor::transfer(const internal::Transfer& transfer) {
  transfer.received->payload.bind(transfer.sent->payload.storage());
}

}  // namespace twinrank::simulate
