#pragma once

#include <memory>

#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/hosted.h"
#include "twinrank/core/internal/trace/script_recorder.h"

namespace twinrank::simulate {

/// A world of hosted ranks, which run a program in another language, such as a
/// PyTorch script. They compute their own values, and their communication runs on the CPU. The
/// Python bindings use this class.
class HostedRun {
 public:
  explicit HostedRun(int world_size);
  ~HostedRun();
  HostedRun(const HostedRun&) = delete;
  HostedRun& operator=(const HostedRun&) = delete;

  internal::HostedWorld& world() { return world_; }

 private:
  std::unique_ptr<internal::Executor> executor_;
  internal::HostedWorld world_;
};

/// How a rank of a script differs from one that may stand for it.
struct RankDifference {
  bool is_identical = false;
  bool communicates_alike = false;
  /// By what fraction the rank's kernels take longer, and its peak memory is higher.
  double more_time = 0;
  double more_memory = 0;
};

RankDifference compare_ranks(const trace::ScriptRecorder& recorder, int rank, int representative,
                             const Cluster& cluster);

}  // namespace twinrank::simulate
