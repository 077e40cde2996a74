// Finds the other processes of a job, through a shared folder or MPI, and exchanges host data with
// them under a timeout.

#include "processes/process_set.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "loader/shared_library.h"

namespace twinrank::cuda {
namespace {

/// The number of processes that Open MPI's mpirun, MPICH's mpiexec or Slurm's srun started, or 1.
int launched_processes() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const std::string text = environment_variable(name);
    int count = 0;
    std::from_chars(text.data(), text.data() + text.size(), count);
    if (count > 0) return count;
  }
  return 1;
}

/// Returns null for a single process, which needs no connection.
std::unique_ptr<Bootstrap> open_bootstrap(const std::optional<Rendezvous>& rendezvous) {
  if (rendezvous) return open_file_bootstrap(*rendezvous);
  const int launched = launched_processes();
  if (launched == 1) return nullptr;
  const SharedLibrary library =
      SharedLibrary::plugin("libtwinrank-mpi.so", "MPI",
                            "load the MPI that twinrank was built with, or use --rendezvous");
  std::unique_ptr<Bootstrap> bootstrap(
      TWINRANK_FUNCTION_IN(library, twinrank_open_mpi_bootstrap)());
  if (bootstrap->size() != launched) {
    throw ResourceError(fmt::format(
        "the launcher started {} processes, but MPI_COMM_WORLD has {}; use the mpirun "
        "of the MPI that twinrank was built with, give srun --mpi=pmix, or use --rendezvous",
        launched, bootstrap->size()));
  }
  return bootstrap;
}

}  // namespace

ProcessSet::ProcessSet(const std::optional<Rendezvous>& rendezvous, Watchdog& watchdog)
    : watchdog_(&watchdog), bootstrap_(open_bootstrap(rendezvous)) {
  // The local index is the number of earlier processes that have the same host name.
  std::array<char, 256> host{};
  if (gethostname(host.data(), host.size() - 1) != 0) {
    throw ResourceError(
        "cannot read this host's name, which is needed to assign GPUs to processes");
  }
  const auto hosts = all_gather_value(host, {"joining the other processes"});
  local_index_ = static_cast<int>(std::ranges::count(std::span(hosts).first(index()), host));
}

void ProcessSet::all_gather(Bootstrap::Parts parts, const Activity& activity) {
  if (!bootstrap_) return;
  watchdog_->note_progress(activity);
  bootstrap_->all_gather(parts, [&](int awaited) {
    watchdog_->pause_or_time_out(fmt::format("process {}", awaited));
  });
}

void ProcessSet::close() {
  if (bootstrap_) bootstrap_->close();
}

}  // namespace twinrank::cuda
