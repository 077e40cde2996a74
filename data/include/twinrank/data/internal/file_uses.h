#pragma once

// The rule that protects users' files, for every command and for the Python package:
//
//   No output replaces an input of another kind, another output, or a read-only file.
//
// A program lists the files that it is about to read and write, and calls `check_file_uses` before
// it starts work. An output may replace an input of its own kind, as in `run F.h5 -o F.h5`, because
// an output is renamed into place only once it is complete.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace twinrank::data {

/// What a file holds.
enum class FileKind : std::uint8_t {
  fixture,
  /// A cluster file. The name of a preset, given in its place, names no file.
  cluster,
  /// A model's config.json, or the folder that holds one.
  model,
  /// A training framework's file. The name of a built-in one, given in its place, names no file.
  framework,
  timings,
  routing_log,
  /// A saved trace. The name of an algorithm, given in its place, names no file.
  trace,
  /// One rank's tensors, as `twinrank-import` reads and `save_rank` writes them.
  tensors,
  script,
  shared_library,
  validation_html,
  junit,
  plan_html,
  plan_csv,
  timeline,
  estimate_html,
  summary
};

/// Finds a kind by its enumerator's name. Throws InputError for an unknown name.
FileKind file_kind_named(std::string_view name);

/// Whether an argument that takes an algorithm or a saved trace means the trace. An algorithm's
/// name wins over a file of the same name, which "./moe" can still reach.
bool names_saved_trace(const std::string& argument);

enum class FileAccess : std::uint8_t { read, write };

struct FileUse {
  FileAccess access = FileAccess::read;
  FileKind kind = FileKind::fixture;
  /// As the user gave it.
  std::string path;
  /// The flag or argument that names an output, such as "--junit", with which a refusal starts.
  std::string named_by;
};

/// Throws InputError if an output breaks the rule above, or if a report is given a file name that
/// belongs to another format, such as *.h5. Two paths name the same file whatever symbolic links,
/// hard links, "." and ".." lead there, even if the file does not exist yet. No file is touched.
void check_file_uses(std::span<const FileUse> uses);

}  // namespace twinrank::data
