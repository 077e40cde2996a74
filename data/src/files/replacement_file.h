#pragma once

#include <filesystem>

namespace twinrank::data {

/// A temporary file that takes its destination's place in one step, or else is removed.
class ReplacementFile {
 public:
  /// Creates it, empty, beside the destination.
  explicit ReplacementFile(const std::filesystem::path& destination);
  ~ReplacementFile();
  ReplacementFile(const ReplacementFile&) = delete;
  ReplacementFile& operator=(const ReplacementFile&) = delete;

  const std::filesystem::path& path() const { return temporary_; }

  /// Flushes it to the disk, and renames it.
  void commit();

  /// Throws ResourceError where the number, an errno, says that space ran out, and else InputError.
  [[noreturn]] void fail(int error_number) const;

 private:
  std::filesystem::path name_;
  /// With symbolic links followed, so that they go on pointing at the new file.
  std::filesystem::path destination_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
  bool is_committed_ = false;
};

}  // namespace twinrank::data
