#pragma once

#include <map>
#include <tuple>

#include "cost/replay/program.h"
#include "twinrank/core/cluster.h"

namespace twinrank::simulate {

/// Reduces steps to instructions, for one rank after another.
class ProgramWriter {
 public:
  ProgramWriter(const Cluster& cluster, Recording& recording)
      : cluster_(&cluster), recording_(&recording) {}

  /// Throws ResourceError if the programs so far would fill this machine's memory.
  void begin_program();
  /// Goes back to an earlier one, for ranks that run side by side.
  void resume_program(std::size_t index) { current_ = index; }
  void add(const internal::Step& step, const internal::MemoryTracker& memory);
  /// About what the programs take, here and again in the replay.
  std::int64_t written_bytes() const { return written_bytes_; }

 private:
  Program& program() const { return recording_->programs[current_]; }
  std::uint32_t label_of(const internal::Step& step);
  std::uint32_t group_of(const internal::Step& step);

  void fill(Instruction& instruction, const internal::Step& step, const op::Compute& operation);
  void fill(Instruction& instruction, const internal::Step& step, const op::Collective& operation);
  void fill(Instruction& instruction, const internal::Step& step, const op::Exchange& operation);

  const Cluster* cluster_;
  Recording* recording_;
  /// By name, file and line. The pointers are to literals.
  std::map<std::tuple<const char*, const char*, std::uint32_t>, std::uint32_t> labels_;
  /// Those of each program's groups, in order.
  std::vector<std::vector<const internal::GroupIdentity*>> groups_;
  std::size_t current_ = 0;
  std::int64_t written_bytes_ = 0;
};

}  // namespace twinrank::simulate
