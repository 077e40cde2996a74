// A Bootstrap (the out-of-band connection between processes) through a shared folder, like
// PyTorch's FileStore. Each message is one file, which the receiver deletes. The sender writes
// under a temporary name and then renames the file, so a receiver never sees half of a message.

#include <filesystem>
#include <fstream>

#include "processes/bootstrap.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::cuda {
namespace {

namespace fs = std::filesystem;
using internal::in_quotes;

class FileBootstrap final : public Bootstrap {
 public:
  explicit FileBootstrap(Rendezvous rendezvous) : rendezvous_(std::move(rendezvous)) {
    std::error_code error;
    if (!fs::is_directory(rendezvous_.folder, error)) {
      internal::refuse("the rendezvous {} is not a folder; create an empty folder",
                       in_quotes(rendezvous_.folder));
    }
    // The marker is never deleted, so that a later run cannot mistake this run's files for its own.
    const fs::path marker = fs::path(rendezvous_.folder) / fmt::format("process-{}", index());
    if (fs::exists(marker, error)) {
      internal::refuse(
          "the rendezvous {} was already used by a process {}; give each run an empty folder",
          in_quotes(rendezvous_.folder), index());
    }
    write(marker, /*bytes=*/{});
  }

  /// Leaves an exit marker, so that the peers of a failed process need not wait for their timeout.
  ~FileBootstrap() override { std::ofstream{exit_marker(rendezvous_.process)}; }
  FileBootstrap(const FileBootstrap&) = delete;
  FileBootstrap& operator=(const FileBootstrap&) = delete;

  int index() const override { return rendezvous_.process; }
  int size() const override { return rendezvous_.processes; }

  void all_gather(Parts parts, const std::function<void(int)>& on_wait) override {
    // All sends come before any receive, so no two processes can wait for each other. Every process
    // knows all the sizes, so both ends skip an empty part.
    ++round_;
    for (int other = 0; other < size() && !parts[index()].empty(); ++other) {
      if (other != index()) write(message_path(index(), other), parts[index()]);
    }
    for (int other = 0; other < size(); ++other) {
      if (other == index() || parts[other].empty()) continue;
      const fs::path path = message_path(other, index());
      while (!has_arrived(path, other)) on_wait(other);
      read_and_delete(path, parts[other]);
    }
  }

  void close() override {}

 private:
  fs::path exit_marker(int process) const {
    return fs::path(rendezvous_.folder) / fmt::format("process-{}-left", process);
  }

  bool has_arrived(const fs::path& path, int sender) const {
    std::error_code error;
    // The marker is checked first, because a sender may write its last message and then exit.
    const bool has_left = fs::exists(exit_marker(sender), error);
    if (fs::exists(path, error)) return true;
    if (has_left) {
      throw ResourceError(
          fmt::format("process {} has left the run; check that process's output", sender));
    }
    return false;
  }

  fs::path message_path(int from, int to) const {
    return fs::path(rendezvous_.folder) / fmt::format("{}-from-{}-to-{}", round_, from, to);
  }

  static void write(const fs::path& path, std::span<const std::byte> bytes) {
    const fs::path partial = path.string() + ".partial";
    std::ofstream file(partial, std::ios::binary);
    file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    file.close();
    std::error_code error;
    if (file) fs::rename(partial, path, error);
    if (!file || error) {
      throw ResourceError(fmt::format("cannot write {}; check the folder's space and permissions",
                                      in_quotes(path.string())));
    }
  }

  static void read_and_delete(const fs::path& path, std::span<std::byte> bytes) {
    std::ifstream file(path, std::ios::binary);
    file.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
    std::error_code error;
    if (!file || file.peek() != std::ifstream::traits_type::eof() || !fs::remove(path, error)) {
      throw ResourceError(
          fmt::format("cannot read a message of {} bytes from {}; give every process the same "
                      "command, and the run an empty folder",
                      bytes.size(), in_quotes(path.string())));
    }
  }

  Rendezvous rendezvous_;
  /// The number of all-gathers so far, which gives each one's files distinct names.
  std::int64_t round_ = 0;
};

}  // namespace

std::unique_ptr<Bootstrap> open_file_bootstrap(const Rendezvous& rendezvous) {
  return std::make_unique<FileBootstrap>(rendezvous);
}

}  // namespace twinrank::cuda
