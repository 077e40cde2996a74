#pragma once

// The GPU back end. This library only loads it, as a plug-in, so a program that links it still
// starts on a machine without CUDA.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "twinrank/core/backend.h"

namespace twinrank::cuda {

class Plugin;

/// How processes that no MPI launcher started find each other.
struct Rendezvous {
  /// An empty folder that they can all write to.
  std::string folder;
  /// This one's index, from 0.
  int process = 0;
  int processes = 1;
};

/// None of these changes a bit of the outputs.
struct Options {
  /// How many GPUs a lone process uses. 0 is all that it can see.
  int gpus = 0;
  /// A run fails if nothing finishes on this process's GPUs for this long. If it is then blocked in
  /// a call to CUDA, NCCL or MPI, no exception can reach it, and 10 s later the process exits with
  /// status 3.
  std::chrono::duration<double> timeout = std::chrono::minutes(5);
  /// Runs the description this many more times, and measures the fastest. The first run is never
  /// timed, since it also connects the GPUs and fills the memory pools.
  int timed_runs = 0;
  /// NCCL's shared library. Empty is $TWINRANK_NCCL, or else libnccl.so.2 on the library path.
  std::string nccl_path;
  std::optional<Rendezvous> rendezvous;
  /// Takes ranks and their steps in a shuffled order, which the same seed replays.
  std::optional<std::uint64_t> schedule_seed;
  /// Also records a digest of every operation. That run waits for the GPUs after each one, which
  /// can hide a race, and is not among the timed ones.
  bool digests = false;
};

/// Runs ranks on GPUs. Where there are more ranks than GPUs, neighbours share one.
///
/// Under `mpirun` or `srun`, or with a rendezvous, each process drives one GPU. They must all make
/// the same calls with the same arguments, and each gets every rank's outputs. MPI can start only
/// once, so a program that needs several Backends in turn calls MPI_Init itself.
///
/// It sets CUDA_MODULE_LOADING=EAGER, without which a first launch can deadlock with NCCL. A
/// program that starts CUDA first must set that itself.
class Backend final : public twinrank::Backend {
 public:
  /// Throws InputError for an option out of range, and ResourceError for what the machine lacks.
  explicit Backend(const Options& options = {});

  /// Also throws ResourceError, for too little memory, or a peer that has died or is stuck.
  Results run(const Algorithm& algorithm, const Problem& problem) const override;

  /// This process's index among those that run together. A lone one has 0.
  int process() const;

 private:
  std::shared_ptr<Plugin> plugin_;
};

}  // namespace twinrank::cuda
