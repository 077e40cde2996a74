#pragma once

#include <set>
#include <utility>
#include <vector>

#include "traces/json_field.h"
#include "twinrank/core/internal/trace/program_builder.h"

namespace twinrank::data {

/// Reads the records of one program in a trace file. A program is one rank's process groups,
/// allocations and steps (kernels, communication and waits), and ranks that do the same share one.
///
/// The code that predicts a trace's time and `Trace::diagnose` both trust a program's indices and
/// sizes, so this class checks them, and throws InputError. It does not compare ranks: if they
/// disagree, the traced code has a bug, which `Trace::diagnose` reports.
class ProgramReader {
 public:
  /// Reads into the trace's last program. `ranks` run that program.
  ProgramReader(internal::TraceData& trace, std::vector<int> ranks)
      : trace_(&trace),
        program_(&trace.programs.back()),
        builder_(*program_),
        ranks_(std::move(ranks)) {}

  void read_group(const JsonField& record);
  void read_allocation(const JsonField& record);
  void read_step(const JsonField& record);
  void read_loop(const JsonField& record);

 private:
  using Origin = trace::ProgramBuilder::Origin;

  internal::Members members_of(const JsonField& record) const;
  /// The index in `members` of the program's lowest rank, from whose view the groups are listed.
  int group_rank_in(const internal::Members& members) const;
  void require_sharable(const trace::Group& group) const;
  /// Of a step that does not communicate.
  int local_stream_of(const JsonField& record);
  std::vector<trace::Wait> waits_of(const JsonField& record, int stream) const;
  std::vector<trace::Message> messages_of(const JsonField& list, int group_size) const;
  void read_collective(const JsonField& record, const Origin& origin, trace::Index group);
  void read_exchange(const JsonField& record, const Origin& origin, trace::Index group);
  void read_shift(const JsonField& record, const Origin& origin, trace::Index group);
  int group_size_of(trace::Index group) const {
    return program_->groups[group].identity.members.size();
  }

  const internal::TraceData* trace_;
  trace::Program* program_;
  trace::ProgramBuilder builder_;
  std::vector<int> ranks_;
  /// The steps that the program's loops run after their first rounds.
  std::int64_t repeated_steps_ = 0;
  bool has_side_streams_ = false;
  // These two sets detect a group that is listed twice, and two groups that claim one stream.
  std::set<internal::GroupIdentity> groups_;
  std::set<int> own_streams_;
};

}  // namespace twinrank::data
