#pragma once

// What an estimate's report adds for a PyTorch script that used its GPU.

#include <optional>
#include <string>
#include <vector>

#include "cost/script/memory_profile.h"
#include "cost/script/step_profile.h"
#include "twinrank/core/internal/report.h"
#include "twinrank/core/trace.h"

namespace twinrank::simulate::report {

double microseconds(Picoseconds time);

struct ScriptProfile {
  /// The trace must be a script's, and `spans` those of its replay on the cluster.
  ScriptProfile(const Trace& recorded, const Cluster& priced_on, const StepSpans& spans);

  /// "all_gather at model.py:12, on 'mesh_dp' of 64 ranks"
  std::string text_of(const StepProfile::Exposed& exposed) const;
  /// "2.81 s a step: 186,000 tokens/s, and 54.1% MFU"
  std::string step_text() const;
  /// Whether it fits, and by how much.
  std::string fit_text() const;
  std::optional<double> tokens_per_second() const;
  /// As a share of the GPUs' dense 16-bit peak.
  std::optional<double> mfu() const;

  Trace trace;
  trace::GpuScript script;
  Cluster cluster;
  std::optional<StepProfile> step;
  MemoryProfile memory;
  /// For each entry of `memory.by_step`, how far the fullest rank's default stream has come.
  std::vector<Picoseconds> memory_times;
};

internal::TextAndJson step_section(const ScriptProfile& profile);
internal::TextAndJson memory_section(const ScriptProfile& profile);
internal::TextAndJson assumptions_section(const ScriptProfile& profile);

/// For a timeline.
std::string stream_name(const trace::Program& program, int stream);

/// `text` is the estimate as the command prints it.
std::string estimate_page(const Trace& trace, const std::optional<ScriptProfile>& profile,
                          const std::string& text);

}  // namespace twinrank::simulate::report
