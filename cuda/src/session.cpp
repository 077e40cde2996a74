// The entry point of the CUDA plug-in, libtwinrank-cuda.so. A Session opens the Runtime (the
// processes, GPUs and NCCL communicators), decides whether the Runtime can be used again after a
// failed run, and closes it. Each `exit_guard` ends the process if a call into CUDA, NCCL or MPI
// stays blocked past the timeout.

#include <exception>
#include <mutex>
#include <optional>
#include <string_view>

#include "job.h"
#include "loader/plugin.h"

namespace twinrank::cuda {
namespace {

/// Throws ResourceError if the problem asks for the rounding of tensor cores that the GPUs do not
/// have. The `portable` arithmetic uses no tensor cores. This check runs before any work is queued,
/// so after a refusal the caller can try another arithmetic.
void require_arithmetic(Devices& devices, const Problem& problem) {
  if (problem.arithmetic == Arithmetic::portable) return;
  for (int gpu = 0; gpu < Placement(problem.world_size(), devices.count()).gpus; ++gpu) {
    if (devices.is_local(gpu)) devices.use(gpu).require_tensor_cores(problem.arithmetic);
  }
}

class Session final : public Plugin {
 public:
  explicit Session(const Options& options) : options_(options), watchdog_(options.timeout) {
    const std::jthread exit_guard =
        watchdog_.exit_guard({"starting CUDA and joining the other processes"});
    process_ = runtime_.emplace(options, watchdog_).processes.index();
  }

  ~Session() override {
    const std::jthread exit_guard = watchdog_.exit_guard({"closing NCCL, CUDA and MPI"});
    // An orderly close waits for the peers. During an exception the peers may still be running, so
    // the process aborts its communicators instead.
    if (runtime_ && std::uncaught_exceptions() == 0) close(*runtime_);
    runtime_.reset();
  }

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  int process() const override { return process_; }

  Results run(const Algorithm& algorithm, const Problem& problem) const override {
    const Parameters parameters = check_problem(algorithm, problem);
    const std::scoped_lock one_at_a_time(mutex_);
    if (!runtime_) {
      throw ResourceError(
          "an earlier run failed and released the GPUs; create a new cuda::Backend");
    }
    const std::jthread exit_guard = watchdog_.exit_guard({"opening the GPUs"});
    require_arithmetic(runtime_->devices, problem);
    try {
      return run_job(*runtime_, options_, algorithm, problem, parameters);
    } catch (const ResourceError&) {
      abort_runtime();
      throw;
    } catch (...) {
      // The error is in the algorithm's own code, and the core library never queues a send without
      // its receive. A single process can therefore finish the queued work and stay usable. Several
      // processes may have stopped at different operations, so they must abort.
      if (runtime_->processes.size() > 1 || !try_drain(*runtime_)) abort_runtime();
      throw;
    }
  }

 private:
  static bool try_drain(Runtime& runtime) {
    try {
      runtime.devices.events().drain();
      return true;
    } catch (const ResourceError&) {
      return false;
    }
  }

  /// Aborts the NCCL communicators, and releases the GPUs' streams and memory.
  void abort_runtime() const { runtime_.reset(); }

  static void close(Runtime& runtime) noexcept {
    try {
      runtime.transport.close();
      runtime.processes.close();
    } catch (const std::exception& error) {
      warn_of_failure(error.what(), "closing NCCL and MPI");
    }
  }

  Options options_;
  int process_ = 0;
  mutable std::mutex mutex_;
  mutable Watchdog watchdog_;
  mutable std::optional<Runtime> runtime_;
};

}  // namespace

Plugin* twinrank_open_cuda(const char* version, const Options& options) {
  return std::string_view(version) == TWINRANK_VERSION ? new Session(options) : nullptr;
}

}  // namespace twinrank::cuda
