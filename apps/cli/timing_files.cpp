// Reads the nccl-tests logs and CSV files of timings that `calibrate` and `accuracy` take, and
// reports what was skipped or looks mismatched.

#include "timing_files.h"

#include "common_flags.h"
#include "twinrank/data/internal/timing_files.h"

namespace twinrank::apps {

std::vector<Flag> with_log_flags(std::vector<Flag> flags) {
  flags.insert(
      flags.end(),
      {{"collective", "NAME",
        "the collective, such as all-reduce, for a log that does not name its test"},
       {"nodes", "N", "the number of nodes, for a log that does not list its devices"},
       {"ranks-per-node", "N", "the ranks per node, for a log that does not list its devices"}});
  return flags;
}

std::vector<data::TimingFile> timing_files_from(const Arguments& arguments) {
  constexpr int kMostRanksPerNode = 1024;
  data::LogFacts facts;
  if (const auto name = arguments.text("collective")) facts.collective = parse_collective(*name);
  if (const auto nodes = arguments.number("nodes", 1, kMaxWorldSize))
    facts.nodes = static_cast<int>(*nodes);
  if (const auto ranks = arguments.number("ranks-per-node", 1, kMostRanksPerNode))
    facts.ranks_per_node = static_cast<int>(*ranks);
  return data::read_timing_files(arguments.operands(), facts);
}

void add_timing_notes(const std::vector<data::TimingFile>& files,
                      const std::optional<Cluster>& cluster, Report& report) {
  const std::vector<std::string> notes = data::timing_notes(files, cluster);
  report.text += internal::labelled("NOTE", notes);
  report.json["notes"] = notes;
}

}  // namespace twinrank::apps
