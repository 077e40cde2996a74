#pragma once

#include <set>
#include <vector>

#include "traces/json_field.h"
#include "twinrank/core/internal/trace/program_builder.h"

namespace twinrank::data {

/// Reads the records of one program. The replay and the diagnosis check nothing, so this refuses
/// whatever a running rank could not have recorded. Ranks that disagree with each other are no
/// damage, but a fault for the diagnosis to report.
class ProgramReader {
 public:
  /// Reads into the trace's last program. `is_shared` says whether several ranks run it.
  ProgramReader(internal::TraceData& trace, bool is_shared)
      : trace_(&trace),
        program_(&trace.programs.back()),
        builder_(*program_),
        is_shared_(is_shared) {}

  void read_group(const JsonField& record);
  void read_allocation(const JsonField& record);
  void read_step(const JsonField& record);

 private:
  using Origin = trace::ProgramBuilder::Origin;

  internal::Members members_of(const JsonField& record) const;
  int own_index_in(const internal::Members& members) const;
  std::vector<trace::Wait> waits_of(const JsonField& record, int stream) const;
  std::vector<trace::Message> messages_of(const JsonField& list, int group_size) const;
  void read_collective(const JsonField& record, const Origin& origin, trace::Index group);
  void read_exchange(const JsonField& record, const Origin& origin, trace::Index group);
  void read_shift(const JsonField& record, const Origin& origin, trace::Index group);
  int size_of(trace::Index group) const { return program_->groups[group].identity.members.size(); }

  const internal::TraceData* trace_;
  trace::Program* program_;
  trace::ProgramBuilder builder_;
  bool is_shared_;
  std::set<internal::GroupIdentity> groups_;
  /// The streams that a group has to itself.
  std::set<int> own_streams_;
};

}  // namespace twinrank::data
