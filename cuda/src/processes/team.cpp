#include "processes/team.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "loader/shared_library.h"

namespace twinrank::cuda {
namespace {

/// How many processes Open MPI's launcher, MPICH's or srun says that it started.
int launched_processes() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const std::string text = environment_variable(name);
    int count = 0;
    std::from_chars(text.data(), text.data() + text.size(), count);
    if (count > 0) return count;
  }
  return 1;
}

std::unique_ptr<Link> link_to_others(const std::optional<Rendezvous>& rendezvous) {
  if (rendezvous) return link_through_folder(*rendezvous);
  const int launched = launched_processes();
  if (launched == 1) return nullptr;
  const SharedLibrary library =
      SharedLibrary::plugin("libtwinrank-mpi.so", "MPI",
                            "load the MPI that twinrank was built with, or use --rendezvous");
  std::unique_ptr<Link> link(TWINRANK_FUNCTION_IN(library, twinrank_link_through_mpi)());
  if (link->size() != launched) {
    throw ResourceError(fmt::format(
        "the launcher started {} processes, but MPI joined {}; use the mpirun of the MPI that "
        "twinrank was built with, give srun --mpi=pmix, or use --rendezvous",
        launched, link->size()));
  }
  return link;
}

}  // namespace

Team::Team(const std::optional<Rendezvous>& rendezvous, Watch& watch)
    : watch_(&watch), link_(link_to_others(rendezvous)) {
  std::array<char, 256> host{};
  if (gethostname(host.data(), host.size() - 1) != 0) {
    throw ResourceError("cannot read this host's name, by which processes share out its GPUs");
  }
  const auto hosts = values_of_all(host, {"joining the other processes"});
  index_on_host_ = static_cast<int>(std::ranges::count(std::span(hosts).first(index()), host));
}

void Team::all_gather(Link::Parts parts, const Activity& activity) {
  if (!link_) return;
  watch_->note(activity);
  link_->all_gather(parts, [&](int awaited) { watch_->idle(fmt::format("process {}", awaited)); });
}

void Team::close() {
  if (link_) link_->close();
}

}  // namespace twinrank::cuda
