#include "timing_files.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "common_flags.h"

namespace twinrank::apps {

std::vector<Flag> with_log_flags(std::vector<Flag> flags) {
  flags.insert(flags.end(),
               {{"collective", "NAME", "for a log that does not name its test, such as all-reduce"},
                {"nodes", "N", "for a log that does not list its devices"},
                {"ranks-per-node", "N", "the same"}});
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
  if (std::ranges::all_of(files,
                          [](const data::TimingFile& file) { return file.timings.empty(); })) {
    internal::refuse("{}; give the output of a test that ran",
                     fmt::join(notes_on(files, nullptr), "; "));
  }
  return files;
}

std::vector<std::string> notes_on(const std::vector<data::TimingFile>& files,
                                  const Cluster* cluster) {
  std::vector<std::string> notes;
  for (const data::TimingFile& file : files) {
    notes.insert(notes.end(), file.notes.begin(), file.notes.end());
    if (cluster == nullptr || file.gpu_name.empty() || file.timings.empty()) continue;
    const std::string& name = cluster->gpu.name;
    if (file.gpu_name.find(name.substr(0, name.find(' '))) == std::string::npos) {
      notes.push_back(fmt::format("{}: it ran on {}, but {} has {}; check --cluster",
                                  file.timings.front().place, internal::in_quotes(file.gpu_name),
                                  cluster->name, name));
    }
  }
  return notes;
}

}  // namespace twinrank::apps
