#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "twinrank/core/algorithm.h"

namespace twinrank {

namespace internal {
struct TraceData;
}  // namespace internal

/// What every rank of a job does, with no values and no times: its kernels by kind, shape and type,
/// its messages and collectives, its streams and their waits, its allocations, and the source line
/// of each. A trace knows no cluster, so `simulate::estimate_trace` can predict its time on any
/// cluster.
///
/// A trace is immutable, and copies share their data.
class Trace {
 public:
  /// For twinrank's own use. Get a trace from `record_trace` or `data::read_trace`.
  explicit Trace(std::shared_ptr<const internal::TraceData> data);

  /// The name of the algorithm or the script that was traced.
  const std::string& name() const;
  int world_size() const;
  /// The algorithm's parameters, and the types of rank 0's inputs. A script has neither.
  const Parameters& parameters() const;
  const TensorTypes& input_types() const;

  /// The most memory that any rank holds at once, inputs included.
  std::int64_t peak_memory_bytes() const;
  /// Matches all ranks' communication. Throws Fault for a deadlock or a mismatch, with the report
  /// that a run gives.
  void diagnose() const;

  /// For twinrank's own use.
  const internal::TraceData& data() const { return *data_; }

 private:
  std::shared_ptr<const internal::TraceData> data_;
};

/// Whether ranks that are proved to do the same share one recorded list of operations, called a
/// program. Sharing changes no prediction, and makes the trace of a large world far smaller.
enum class ProgramSharing : std::uint8_t { shared, one_per_rank };

/// Runs the algorithm's per-rank function, `describe`, on shapes without values. An algorithm that
/// deadlocks still gives a trace. Throws InputError for a workload that the algorithm refuses, and
/// Fault for a misused operation.
Trace record_trace(const Algorithm& algorithm, const Workload& workload,
                   ProgramSharing sharing = ProgramSharing::shared);

}  // namespace twinrank
