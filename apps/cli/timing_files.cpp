// Reads the nccl-tests logs and CSV files of timings that `calibrate` and `accuracy` take, and
// reports what was skipped or looks mismatched.

#include "timing_files.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "common_flags.h"

namespace twinrank::apps {
namespace {

/// A log says "NVIDIA A100-SXM4-80GB" where a cluster says "A100 80GB", so only the first word of
/// the cluster's GPU is looked for.
bool ran_on_another_gpu(const data::TimingFile& file, const Gpu& gpu) {
  return !file.gpu_name.empty() &&
         file.gpu_name.find(gpu.name.substr(0, gpu.name.find(' '))) == std::string::npos;
}

std::vector<std::string> notes_on(const std::vector<data::TimingFile>& files,
                                  const std::optional<Cluster>& cluster) {
  std::vector<std::string> notes;
  for (const data::TimingFile& file : files) {
    notes.insert(notes.end(), file.notes.begin(), file.notes.end());
    if (cluster && !file.timings.empty() && ran_on_another_gpu(file, cluster->gpu)) {
      notes.push_back(fmt::format("{}: the test ran on {}, but {} has {}; check --cluster",
                                  file.timings.front().place, internal::in_quotes(file.gpu_name),
                                  cluster->name, cluster->gpu.name));
    }
  }
  return notes;
}

}  // namespace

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
  std::vector<data::TimingFile> files;
  for (const std::string& path : arguments.operands())
    files.push_back(data::read_timings(path, facts));
  // A file without timings always has a note that says why, so the notes make the message.
  if (std::ranges::all_of(files,
                          [](const data::TimingFile& file) { return file.timings.empty(); })) {
    internal::refuse("{}; give the output of a test that ran",
                     fmt::join(notes_on(files, std::nullopt), "; "));
  }
  return files;
}

void add_timing_notes(const std::vector<data::TimingFile>& files,
                      const std::optional<Cluster>& cluster, Report& report) {
  const std::vector<std::string> notes = notes_on(files, cluster);
  report.text += internal::labelled("NOTE", notes);
  report.json["notes"] = notes;
}

}  // namespace twinrank::apps
