// Finds how much memory this process may use on Linux, from the machine's RAM, the process's
// cgroups and its resource limits.

#include "twinrank/core/internal/memory_limit.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>

#include "twinrank/core/internal/format.h"

namespace twinrank::internal {
namespace {

constexpr std::int64_t kUnlimitedBytes = std::numeric_limits<std::int64_t>::max();

/// The smallest limit in the files called `file`, in a cgroup's folder and in each of its
/// ancestors. A parent's limit binds its children too.
std::int64_t smallest_cgroup_limit(const std::filesystem::path& root, std::filesystem::path group,
                                   const char* file) {
  std::int64_t limit_bytes = kUnlimitedBytes;
  for (;; group = group.parent_path()) {
    // A missing file, or one that holds "max", sets no limit.
    if (std::int64_t size_bytes = 0; std::ifstream(root / group / file) >> size_bytes) {
      limit_bytes = std::min(limit_bytes, size_bytes);
    }
    if (group.empty()) return limit_bytes;
  }
}

/// The lines of /proc/self/cgroup read "0::/path" for cgroup v2, and "4:memory:/path" for v1.
std::int64_t container_limit_bytes() {
  std::int64_t limit_bytes = kUnlimitedBytes;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const auto group = std::filesystem::path(line.substr(line.rfind(':') + 1)).relative_path();
    if (line.starts_with("0::")) {
      limit_bytes =
          std::min(limit_bytes, smallest_cgroup_limit("/sys/fs/cgroup", group, "memory.max"));
    } else if (line.find(":memory:") != std::string::npos) {
      limit_bytes = std::min(limit_bytes, smallest_cgroup_limit("/sys/fs/cgroup/memory", group,
                                                                "memory.limit_in_bytes"));
    }
  }
  return limit_bytes;
}

std::int64_t process_limit_bytes(int resource) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0) return kUnlimitedBytes;
  return static_cast<std::int64_t>(std::min<rlim_t>(limit.rlim_cur, kUnlimitedBytes));
}

}  // namespace

std::int64_t usable_memory_bytes() {
  static const std::int64_t kMachineBytes = std::min(
      std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE), container_limit_bytes());
  return std::min(
      {kMachineBytes, process_limit_bytes(RLIMIT_AS), process_limit_bytes(RLIMIT_DATA)});
}

std::int64_t resident_memory_bytes() {
  std::int64_t mapped_pages = 0;
  std::int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

void require_memory(std::string_view need, double size_bytes, std::string_view remedy) {
  const auto usable_bytes = static_cast<double>(usable_memory_bytes());
  if (size_bytes <= usable_bytes) return;
  throw ResourceError(fmt::format("{} {}, and this process may use {}; {}", need,
                                  byte_size(size_bytes), byte_size(usable_bytes), remedy));
}

}  // namespace twinrank::internal
