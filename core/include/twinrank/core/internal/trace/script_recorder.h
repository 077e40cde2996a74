#pragma once

// Builds the trace of a PyTorch script. Each rank that runs gets a program (see program.h), and a
// rank that does not run shares that of a representative.

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/internal/trace/program_builder.h"
#include "twinrank/core/trace.h"

namespace twinrank::trace {

struct RecordedRank {
  Program program;
  /// Torch gives each group of a mesh axis another name. For each of the program's groups, this has
  /// a name that is the same for all of them.
  std::vector<std::string> shared_names;
};

class ScriptRecorder {
 public:
  explicit ScriptRecorder(int world_size);
  ~ScriptRecorder();
  ScriptRecorder(const ScriptRecorder&) = delete;
  ScriptRecorder& operator=(const ScriptRecorder&) = delete;

  // Each gives the entry's index in a table that all ranks share.
  Index call_site(CallSite site);
  Index kernel(Kernel kernel);
  Index type(const TensorType& type);
  Index module(std::string name);

  /// Starts the rank's program, unless it has one.
  ProgramBuilder builder(int rank);
  /// Returns the group's position among the rank's groups. `members` must hold the rank.
  Index add_group(int rank, std::string name, std::string shared_name,
                  const std::vector<int>& members, int stream);

  /// It has the tables, and no programs.
  const internal::TraceData& tables() const;
  const RecordedRank& recorded(int rank) const { return ranks_.at(rank); }

  /// For a run in which every rank ran and some fault ended it. Groups keep torch's names, and no
  /// program is shared, so that diagnosing the trace gives the run's own report.
  std::shared_ptr<internal::TraceData> finish_unshared();
  /// Each rank gets the program of its representative, which must have been recorded, and must be
  /// the lowest of the ranks that it stands for. Equal programs are then stored once. Throws
  /// InputError if a representative has a group that some rank cannot have.
  std::shared_ptr<internal::TraceData> finish(std::vector<int> representatives);

 private:
  struct Tables;

  std::shared_ptr<internal::TraceData> trace_with(std::vector<Program> programs,
                                                  std::vector<int> program_of_rank) const;

  int world_size_;
  std::unique_ptr<Tables> tables_;
  std::map<int, RecordedRank> ranks_;
};

/// Whether `rank` makes its representative's calls in the same order, on groups of its own.
bool communicate_alike(const RecordedRank& rank, const RecordedRank& representative);
/// Whether it also has the same kernels, waits and allocations.
bool do_the_same(const RecordedRank& rank, const RecordedRank& representative);

}  // namespace twinrank::trace
