// Replaces a file atomically: the new contents go to a temporary file in the same folder, which is
// then renamed over the destination.

#include "files/replacement_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "twinrank/core/internal/format.h"
#include "twinrank/data/internal/unfinished_file.h"

namespace twinrank::data {

namespace fs = std::filesystem;

namespace {

/// The temporary file that a signal handler should remove. A handler may not lock or allocate, so
/// the path is held as one atomic pointer.
std::atomic<const char*>& unfinished_path() {
  constinit static std::atomic<const char*> path = nullptr;
  return path;
}

/// Changes the path only if it is still `from`, so that concurrent writes do not clear each
/// other's.
void swap_unfinished_path(const char* from, const char* to) {
  unfinished_path().compare_exchange_strong(from, to);
}

}  // namespace

void remove_unfinished_file() noexcept {
  if (const char* path = unfinished_path()) unlink(path);
}

void refuse_read_only(const fs::path& path) {
  constexpr fs::perms kWriteBits =
      fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::is_regular_file(status) && (status.permissions() & kWriteBits) == fs::perms::none) {
    internal::refuse(
        "{} is read-only, so it is unchanged; name another file, or allow writing with chmod",
        path.string());
  }
}

ReplacementFile::ReplacementFile(const fs::path& destination) : name_(destination) {
  if (destination.empty()) internal::refuse("the output's name is empty; name a file");
  std::error_code error;
  destination_ = fs::weakly_canonical(destination, error);
  if (error) fail(error.value());
  const fs::file_status existing = fs::status(destination_, error);
  if (!destination.has_filename() || (fs::exists(existing) && !fs::is_regular_file(existing))) {
    internal::refuse("{} is not an ordinary file; name a file to write", name_.string());
  }
  refuse_read_only(destination_);
  if (fs::exists(existing) && access(destination_.c_str(), W_OK) != 0) fail(errno);

  // A name is taken if another thread is writing, or if a killed process left its file behind.
  for (int attempt = 0; descriptor_ < 0; ++attempt) {
    temporary_ = destination_.parent_path() / fmt::format(".twinrank-{}-{}.tmp", getpid(), attempt);
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0 && errno != EEXIST) fail(errno);
  }
  swap_unfinished_path(/*from=*/nullptr, /*to=*/temporary_.c_str());
  // The new file keeps the permissions of the file that it replaces.
  if (fs::exists(existing)) fs::permissions(temporary_, existing.permissions(), error);
}

ReplacementFile::~ReplacementFile() {
  close(descriptor_);
  std::error_code ignored;
  if (!is_committed_) fs::remove(temporary_, ignored);
  swap_unfinished_path(/*from=*/temporary_.c_str(), /*to=*/nullptr);
}

void ReplacementFile::commit() {
  // Without the fsync, a power cut just after the rename could leave the destination empty.
  if (fsync(descriptor_) != 0 || std::rename(temporary_.c_str(), destination_.c_str()) != 0) {
    fail(errno);
  }
  is_committed_ = true;
}

void ReplacementFile::fail(int error_number) const {
  const std::string problem =
      fmt::format("{}: cannot write the file ({}), so it is unchanged", name_.string(),
                  std::generic_category().message(error_number));
  if (error_number == ENOSPC || error_number == EDQUOT || error_number == EFBIG) {
    throw ResourceError(problem + "; free some space, or write elsewhere");
  }
  throw InputError(problem + "; name a file in a folder that exists and that you may write to");
}

}  // namespace twinrank::data
