#pragma once

// Every file that twinrank writes goes through a ReplacementFile, so that a full disk or an
// interrupt never leaves a half-written file under the destination's name.

#include <filesystem>

namespace twinrank::data {

/// A temporary file that `commit` atomically renames to its destination. Without a commit, the
/// destructor removes the temporary file, and the destination is unchanged.
class ReplacementFile {
 public:
  /// Creates the empty temporary file in the destination's folder, since a rename cannot cross file
  /// systems. Throws as `fail` does, and InputError if the destination is read-only or is not an
  /// ordinary file.
  explicit ReplacementFile(const std::filesystem::path& destination);
  ~ReplacementFile();
  ReplacementFile(const ReplacementFile&) = delete;
  ReplacementFile& operator=(const ReplacementFile&) = delete;

  /// The temporary file, which the caller writes.
  const std::filesystem::path& path() const { return temporary_; }

  /// Flushes the temporary file to the disk, and then renames it to the destination.
  void commit();

  /// Reports that writing failed with this errno: as ResourceError if the disk or a quota is full,
  /// and otherwise as InputError.
  [[noreturn]] void fail(int error_number) const;

 private:
  /// The destination as the user gave it, for messages.
  std::filesystem::path name_;
  /// The destination with symbolic links resolved, so that the rename replaces a link's target and
  /// not the link.
  std::filesystem::path destination_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
  bool is_committed_ = false;
};

/// Throws InputError if `path` is an existing file with no write permission bit. The bits are
/// tested directly, because the kernel lets root write any file, and lets anyone rename over one.
void refuse_read_only(const std::filesystem::path& path);

}  // namespace twinrank::data
