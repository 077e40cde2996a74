#pragma once

// Helpers for benchmarks that time the `twinrank` command as a child process.

#include <benchmark/benchmark.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <iterator>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

namespace twinrank::benchmarks {

inline std::string temporary_path(std::string_view suffix) {
  return std::filesystem::temp_directory_path() /
         fmt::format("twinrank-bench-{}{}", getpid(), suffix);
}

inline std::vector<std::string> words_in(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

/// For `->Apply(once)`: a single iteration, whose time the benchmark sets itself.
inline void once(benchmark::internal::Benchmark* timed) {
  timed->Iterations(1)->UseManualTime()->Unit(benchmark::kSecond);
}

/// Runs `twinrank` with these arguments, and returns its peak resident memory, or nullopt if it
/// fails. On Linux, a child's recorded peak is at least its parent's at the time of the spawn. So
/// CMakeLists.txt lists the files that use this function first, and their benchmarks run before the
/// others have grown this process. The command's standard output goes to the file `output`.
inline std::optional<double> peak_megabytes_of(std::vector<std::string> words,
                                               const std::string& output = "/dev/null") {
  words.insert(words.begin(), TWINRANK_COMMAND);
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t redirect_stdout{};
  posix_spawn_file_actions_init(&redirect_stdout);
  posix_spawn_file_actions_addopen(&redirect_stdout, STDOUT_FILENO, output.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, arguments.front(), &redirect_stdout, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&redirect_stdout);

  int status = 0;
  rusage usage{};
  if (error != 0 || wait4(child, &status, 0, &usage) != child || status != 0) return std::nullopt;
  // ru_maxrss is in KiB.
  return static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}

}  // namespace twinrank::benchmarks
