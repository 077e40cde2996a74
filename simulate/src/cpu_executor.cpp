#include "cpu_executor.h"

#include "kernels/kernels.h"
#include "kernels/parallel.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {

int CpuExecutor::threads() const { return available_threads(); }

void CpuExecutor::compute(std::span<internal::Chain> chains) {
  std::int64_t steps = 0;
  for (const internal::Chain& chain : chains) steps += std::ssize(chain);
  parallel_each(std::ssize(chains), kTaskCost, [&](std::int64_t index) {
    for (internal::Chain& chain = chains[index]; !chain.empty(); chain.pop_front()) {
      try {
        std::visit([&](const auto& op) { execute(cpu_, op); },
                   std::get<op::Compute>(chain.front().operation));
        if (reads_ != nullptr) keep_read(chain.front());
      } catch (const KernelRefusal& refusal) {
        internal::reject_step(chain.front(), refusal.what());
      } catch (const ResourceError& error) {
        throw ResourceError(
            fmt::format("rank {}: {}: {}", chain.front().rank, chain.front().name, error.what()));
      }
    }
  });
  if (on_computed_) on_computed_(steps);
}

void CpuExecutor::keep_read(const internal::Step& step) {
  const auto* read = std::get_if<op::Read>(&std::get<op::Compute>(step.operation));
  if (read == nullptr) return;
  const std::scoped_lock lock(reads_mutex_);
  (*reads_)[{step.rank, read->name}].push_back(*read->result);
}

void CpuExecutor::meet(std::span<const internal::Meeting> meetings) {
  parallel_each(std::ssize(meetings), kTaskCost, [&](std::int64_t index) {
    const internal::Meeting& meeting = meetings[index];
    std::visit([&](const auto& first) { execute(cpu_, first, meeting); },
               std::get<op::Collective>(meeting.front()->operation));
  });
}

// Values never change, so a message can be passed by reference.
void CpuExecutor::transfer(const internal::Transfer& transfer) {
  transfer.received->payload.bind(transfer.sent->payload.storage());
}

}  // namespace twinrank::simulate
