// The plug-in's entry point, and the life of its Machine: opening, surviving failures, closing.

#include <exception>
#include <mutex>
#include <optional>
#include <string_view>

#include "job.h"
#include "loader/plugin.h"

namespace twinrank::cuda {
namespace {

/// A refusal leaves the GPUs as they were, so the caller can try another arithmetic.
void require_arithmetic(Devices& devices, const Problem& problem) {
  if (problem.arithmetic == Arithmetic::portable) return;
  for (int gpu = 0; gpu < Placement(problem.world_size(), devices.count()).gpus; ++gpu) {
    if (devices.is_local(gpu)) devices.use(gpu).require_cores(problem.arithmetic);
  }
}

class Session final : public Plugin {
 public:
  explicit Session(const Options& options) : options_(options), watch_(options.timeout) {
    const std::jthread backstop =
        watch_.backstop({"starting CUDA and joining the other processes"});
    process_ = machine_.emplace(options, watch_).team.index();
  }

  ~Session() override {
    const std::jthread backstop = watch_.backstop({"closing NCCL, CUDA and MPI"});
    // A process that is leaving on an error must not wait for peers that are going on.
    if (machine_ && std::uncaught_exceptions() == 0) close(*machine_);
    machine_.reset();
  }

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  int process() const override { return process_; }

  Results run(const Algorithm& algorithm, const Problem& problem) const override {
    const Parameters parameters = check_problem(algorithm, problem);
    const std::scoped_lock one_at_a_time(mutex_);
    if (!machine_) {
      throw ResourceError("an earlier run failed and gave up the GPUs; make a new cuda::Backend");
    }
    const std::jthread backstop = watch_.backstop({"opening the GPUs"});
    require_arithmetic(machine_->devices, problem);
    try {
      return run_job(*machine_, options_, algorithm, problem, parameters);
    } catch (const ResourceError&) {
      give_up();
      throw;
    } catch (...) {
      // Core found the fault before any of it was queued, so a lone process can finish the rest.
      if (machine_->team.size() > 1 || !finishes(*machine_)) give_up();
      throw;
    }
  }

 private:
  static bool finishes(Machine& machine) {
    try {
      machine.devices.timeline().drain();
      return true;
    } catch (const ResourceError&) {
      return false;
    }
  }

  /// Aborts the communicators, and releases everything.
  void give_up() const { machine_.reset(); }

  static void close(Machine& machine) noexcept {
    try {
      machine.transport.close();
      machine.team.close();
    } catch (const std::exception& error) {
      warn_of_failure(error.what(), "closing NCCL and MPI");
    }
  }

  Options options_;
  int process_ = 0;
  mutable std::mutex mutex_;
  mutable Watch watch_;
  mutable std::optional<Machine> machine_;
};

}  // namespace

Plugin* twinrank_open_cuda(const char* version, const Options& options) {
  return std::string_view(version) == TWINRANK_VERSION ? new Session(options) : nullptr;
}

}  // namespace twinrank::cuda
