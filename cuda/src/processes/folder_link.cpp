// A file for each message, which its reader removes. A rename makes it appear whole.

#include <filesystem>
#include <fstream>

#include "processes/link.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::cuda {
namespace {

namespace fs = std::filesystem;
using internal::in_quotes;

class FolderLink final : public Link {
 public:
  explicit FolderLink(Rendezvous rendezvous) : place_(std::move(rendezvous)) {
    std::error_code error;
    if (!fs::is_directory(place_.folder, error)) {
      internal::refuse("the rendezvous {} is not a folder; make an empty one",
                       in_quotes(place_.folder));
    }
    // It stays, so that a later run cannot take this one's leftovers for its own.
    const fs::path mark = fs::path(place_.folder) / fmt::format("process-{}", index());
    if (fs::exists(mark, error)) {
      internal::refuse(
          "the rendezvous {} has had a process {} before; give each run an empty folder",
          in_quotes(place_.folder), index());
    }
    write(mark, {});
  }

  /// So that the others do not wait out their time limit for a process that has failed.
  ~FolderLink() override { std::ofstream{farewell(place_.process)}; }
  FolderLink(const FolderLink&) = delete;
  FolderLink& operator=(const FolderLink&) = delete;

  int index() const override { return place_.process; }
  int size() const override { return place_.processes; }

  void all_gather(Parts parts, const std::function<void(int)>& idle) override {
    ++round_;
    for (int other = 0; other < size() && !parts[index()].empty(); ++other) {
      if (other != index()) write(message(index(), other), parts[index()]);
    }
    for (int other = 0; other < size(); ++other) {
      if (other == index() || parts[other].empty()) continue;
      const fs::path path = message(other, index());
      while (!has_arrived(path, other)) idle(other);
      take(path, parts[other]);
    }
  }

  void close() override {}

 private:
  fs::path farewell(int process) const {
    return fs::path(place_.folder) / fmt::format("process-{}-left", process);
  }

  bool has_arrived(const fs::path& path, int sender) const {
    std::error_code error;
    const bool has_left = fs::exists(farewell(sender), error);
    if (fs::exists(path, error)) return true;
    if (has_left)
      throw ResourceError(fmt::format("process {} has left the run; look at its output", sender));
    return false;
  }

  fs::path message(int from, int to) const {
    return fs::path(place_.folder) / fmt::format("{}-from-{}-to-{}", round_, from, to);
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

  static void take(const fs::path& path, std::span<std::byte> bytes) {
    std::ifstream file(path, std::ios::binary);
    file.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
    std::error_code error;
    if (!file || file.peek() != std::ifstream::traits_type::eof() || !fs::remove(path, error)) {
      throw ResourceError(fmt::format(
          "cannot take {} bytes from {}; give every process the same command, and the run an "
          "empty folder",
          bytes.size(), in_quotes(path.string())));
    }
  }

  Rendezvous place_;
  std::int64_t round_ = 0;
};

}  // namespace

std::unique_ptr<Link> link_through_folder(const Rendezvous& rendezvous) {
  return std::make_unique<FolderLink>(rendezvous);
}

}  // namespace twinrank::cuda
