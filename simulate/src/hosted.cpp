// Runs the communication of hosted ranks on the CPU. A hosted rank runs a program
// in another language, such as a PyTorch script.

#include "twinrank/simulate/internal/hosted.h"

#include "cpu/cpu_executor.h"

namespace twinrank::simulate {

/// Hosted ranks compute their own values, so their compute steps are empty.
class HostedRun::CommunicationOnly final : public internal::Executor {
 public:
  void compute(std::span<internal::ComputeTask> /*tasks*/) override {}
  void run_collectives(std::span<const internal::MatchedCollective> collectives) override {
    cpu_.run_collectives(collectives);
  }
  void transfer(const internal::Transfer& transfer) override { cpu_.transfer(transfer); }

 private:
  CpuExecutor cpu_{*supported_primitives().front(), Arithmetic::portable, /*reads=*/nullptr};
};

HostedRun::HostedRun(int world_size, bool is_traced)
    : executor_(std::make_unique<CommunicationOnly>()), world_(world_size, *executor_, is_traced) {}

HostedRun::~HostedRun() = default;

}  // namespace twinrank::simulate
