// Checks, before a command starts work, that none of its outputs would overwrite an input of
// another kind, another output or a read-only file.

#include "twinrank/data/internal/file_uses.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <optional>
#include <utility>

#include "files/replacement_file.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/data/clusters.h"

namespace twinrank::data {
namespace {

namespace fs = std::filesystem;

struct FileKindInfo {
  FileKind kind;
  const char* name;
  /// For messages, where it follows "a" or "the".
  const char* noun;
  bool is_report = false;
};

constexpr auto kFileKinds = std::to_array<FileKindInfo>({
    {FileKind::fixture, "fixture", "fixture"},
    {FileKind::cluster, "cluster", "cluster file"},
    {FileKind::model, "model", "model config"},
    {FileKind::framework, "framework", "framework file"},
    {FileKind::timings, "timings", "timings file"},
    {FileKind::routing_log, "routing_log", "routing log"},
    {FileKind::trace, "trace", "saved trace"},
    {FileKind::tensors, "tensors", "tensor file"},
    {FileKind::script, "script", "script"},
    {FileKind::shared_library, "shared_library", "shared library"},
    {FileKind::validation_html, "validation_html", "report", /*is_report=*/true},
    {FileKind::junit, "junit", "JUnit report", /*is_report=*/true},
    {FileKind::plan_html, "plan_html", "report", /*is_report=*/true},
    {FileKind::plan_csv, "plan_csv", "CSV report", /*is_report=*/true},
    {FileKind::timeline, "timeline", "timeline", /*is_report=*/true},
    {FileKind::estimate_html, "estimate_html", "report", /*is_report=*/true},
    {FileKind::summary, "summary", "summary", /*is_report=*/true},
});
static_assert(
    [] {
      for (std::size_t row = 0; row < kFileKinds.size(); ++row) {
        if (kFileKinds.at(row).kind != static_cast<FileKind>(row)) return false;
      }
      return true;
    }(),
    "the rows must be in the order of FileKind");

const FileKindInfo& info_of(FileKind kind) { return kFileKinds.at(static_cast<std::size_t>(kind)); }

/// The file that an input is read from. There is none if the input is built in, or if the file does
/// not exist, in which case an output cannot destroy anything.
std::optional<fs::path> input_file(const FileUse& input) {
  const bool is_built_in =
      (input.kind == FileKind::cluster &&
       std::ranges::count(cluster_presets(), input.path, &Cluster::name) > 0) ||
      (input.kind == FileKind::framework && input.path.find_first_of("./") == std::string::npos) ||
      (input.kind == FileKind::trace && !names_saved_trace(input.path));
  if (is_built_in) return std::nullopt;
  std::error_code ignored;
  fs::path path = input.path;
  if (input.kind == FileKind::model && fs::is_directory(path, ignored)) path /= "config.json";
  return fs::exists(path, ignored) ? std::optional(path) : std::nullopt;
}

/// An absolute path to the same file, whose last part is not a symbolic link. `weakly_canonical`
/// alone stops at a link whose target does not exist yet, which may be another output.
fs::path final_target(const fs::path& path) {
  // Linux gives up after this many links, so a loop of links ends here too.
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  fs::path target = fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  for (int links = 0; links < kMostLinks && fs::is_symlink(target, ignored); ++links) {
    target =
        fs::weakly_canonical(target.parent_path() / fs::read_symlink(target, ignored), ignored);
  }
  return target;
}

/// Files that exist are compared by device and inode. A file that does not exist yet is identified
/// by its name and its folder's inode.
bool is_same_file(const fs::path& first, const fs::path& second) {
  const fs::path a = final_target(first);
  const fs::path b = final_target(second);
  std::error_code ignored;
  return fs::equivalent(a, b, ignored) ||
         (a.filename() == b.filename() &&
          fs::equivalent(a.parent_path(), b.parent_path(), ignored));
}

void refuse_replacing_input(const FileUse& output, const FileUse& input) {
  if (input.kind == output.kind) return;
  const std::optional<fs::path> file = input_file(input);
  if (!file || !is_same_file(output.path, *file)) return;
  internal::refuse("{} {} would write a {} over the {} {}; name another file", output.named_by,
                   output.path, info_of(output.kind).noun, info_of(input.kind).noun,
                   file->string());
}

void refuse_shared_output(const FileUse& first, const FileUse& second) {
  if (!is_same_file(first.path, second.path)) return;
  internal::refuse("{} {} and {} {} are the same file; give each output its own file",
                   first.named_by, first.path, second.named_by, second.path);
}

/// -o names a fixture for `run` and `generate` but a report for other commands, so a report is
/// easily aimed at a fixture that the command does not read. The extension gives that away.
void refuse_misleading_name(const FileUse& output) {
  if (!info_of(output.kind).is_report) return;
  const fs::path extension = fs::path(output.path).extension();
  if (extension == ".h5" || extension == ".hdf5") {
    internal::refuse("{} writes a {}, and {} is a fixture's name; name another file",
                     output.named_by, info_of(output.kind).noun, output.path);
  }
  if (output.kind == FileKind::validation_html && extension == ".json") {
    internal::refuse(
        "{} writes HTML, and {} is a JSON file's name; name a file such as "
        "report.html, or use --json",
        output.named_by, output.path);
  }
  if (output.kind == FileKind::plan_html && (extension == ".json" || extension == ".csv")) {
    internal::refuse(
        "{} writes HTML, and {} is a data file's name; name a file such as "
        "plan.html, or use --csv or --json for the figures",
        output.named_by, output.path);
  }
}

/// A fixture or a saved trace can take long to make, and one slip, such as --trace for
/// --save-trace, would replace it even though the command does not read it. Its first bytes give it
/// away.
void refuse_replacing_stored_work(const FileUse& output) {
  // HDF5's signature, and a gzip header with the checksum flag, which the gzip tool never sets.
  constexpr std::array<std::pair<std::string_view, FileKind>, 2> kSignatures = {
      {{"\x89HDF", FileKind::fixture}, {"\x1f\x8b\x08\x02", FileKind::trace}}};
  std::error_code ignored;
  if (!fs::is_regular_file(output.path, ignored)) return;
  std::string start(4, '\0');
  std::ifstream(output.path, std::ios::binary).read(start.data(), std::ssize(start));
  for (const auto& [signature, kind] : kSignatures) {
    if (start != signature || kind == output.kind) continue;
    internal::refuse(
        "{} {} would write a {} over a {}; name another file, or delete that one first",
        output.named_by, output.path, info_of(output.kind).noun, info_of(kind).noun);
  }
}

}  // namespace

FileKind file_kind_named(std::string_view name) {
  return internal::find_named<FileKindInfo>(kFileKinds, name, "kind of file").kind;
}

bool names_saved_trace(const std::string& argument) {
  if (std::ranges::count(catalogue(), argument, &Algorithm::name) > 0) return false;
  std::error_code ignored;
  return argument.find_first_of("./") != std::string::npos || fs::exists(argument, ignored);
}

void check_file_uses(std::span<const FileUse> uses) {
  for (const FileUse& output : uses) {
    if (output.access != FileAccess::write) continue;
    for (const FileUse& other : uses) {
      if (other.access == FileAccess::read) {
        refuse_replacing_input(output, other);
      } else if (&other > &output) {
        // Only later outputs are compared, so that each pair is checked once.
        refuse_shared_output(output, other);
      }
    }
    refuse_misleading_name(output);
    refuse_replacing_stored_work(output);
    internal::with_error_context(output.named_by, [&] { refuse_read_only(output.path); });
  }
}

}  // namespace twinrank::data
