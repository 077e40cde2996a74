#include "twinrank/data/internal/timing_files.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "twinrank/core/internal/format.h"
#include "twinrank/data/clusters.h"

namespace twinrank::data {
namespace {

/// A log says "NVIDIA A100-SXM4-80GB" where a cluster says "A100 80GB", so only the first word of
/// the cluster's GPU is looked for.
bool ran_on_another_gpu(const TimingFile& file, const Gpu& gpu) {
  return !file.gpu_name.empty() &&
         file.gpu_name.find(gpu.name.substr(0, gpu.name.find(' '))) == std::string::npos;
}

}  // namespace

std::vector<std::string> timing_notes(std::span<const TimingFile> files,
                                      const std::optional<Cluster>& cluster) {
  std::vector<std::string> notes;
  for (const TimingFile& file : files) {
    notes.insert(notes.end(), file.notes.begin(), file.notes.end());
    if (cluster && !file.timings.empty() && ran_on_another_gpu(file, cluster->gpu)) {
      notes.push_back(fmt::format("{}: the test ran on {}, but {} has {}; check --cluster",
                                  file.timings.front().place, internal::in_quotes(file.gpu_name),
                                  cluster->name, cluster->gpu.name));
    }
  }
  return notes;
}

std::vector<TimingFile> read_timing_files(std::span<const std::string> paths,
                                          const LogFacts& facts) {
  std::vector<TimingFile> files;
  for (const std::string& path : paths) files.push_back(read_timings(path, facts));
  // A file without timings always has a note that says why, so the notes make the message.
  if (std::ranges::all_of(files, [](const TimingFile& file) { return file.timings.empty(); })) {
    internal::refuse("{}; give the output of a test that ran",
                     fmt::join(timing_notes(files, std::nullopt), "; "));
  }
  return files;
}

void write_fitted_cluster(const std::filesystem::path& path, Cluster cluster,
                          bool started_from_preset) {
  if (started_from_preset && cluster.name != path.stem()) cluster.base = cluster.name;
  cluster.name = path.stem();
  write_cluster(path, cluster);
}

}  // namespace twinrank::data
