// twinrank-emulate: runs a command with the emulated CUDA runtime and NCCL first on its library
// path.

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <span>

#include "settings.h"

namespace twinrank::emulator {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUsage =
    R"(Runs an nvcc-built program on emulated GPUs, which report races and invalid accesses.

Usage: twinrank-emulate [OPTIONS] -- COMMAND...

  --gpus N                 the number of GPUs; the default is 1
  --memory-mib N           each GPU's memory; the default is 16384
  --compute-capability N   80 for an A100's tensor cores; the default is 90, for an H100's
  --seed S                 the seed for the order in which streams run; the default is 0

The exit status is the command's, or 70 if the emulator found a fault in any of its processes.
)";

/// The environment variable that carries a flag to the emulated libraries, and the flag's value,
/// which starts as its default.
struct Option {
  const char* variable;
  std::uint32_t value;
};

/// Exports each option as an environment variable, and returns the command that follows "--".
std::span<char*> apply_options(std::span<char*> words) {
  std::map<std::string_view, Option> options = {{"--gpus", {kGpusVariable, 1}},
                                                {"--memory-mib", {kMemoryVariable, 16384}},
                                                {"--compute-capability", {kCapabilityVariable, 90}},
                                                {"--seed", {kSeedVariable, 0}}};
  for (; !words.empty() && words[0] != std::string_view("--"); words = words.subspan(2)) {
    const auto option = options.find(words[0]);
    if (option == options.end()) {
      throw std::invalid_argument(
          fmt::format("unknown option '{}'; put -- before the command, or see --help", words[0]));
    }
    const std::string_view text = words.size() > 1 ? words[1] : "";
    const auto [end, error] = std::from_chars(text.begin(), text.end(), option->second.value);
    if (error != std::errc() || end != text.end() || static_cast<int>(option->second.value) < 0) {
      throw std::invalid_argument(fmt::format("{} is '{}'; use a whole number", words[0], text));
    }
  }
  if (words.size() < 2)
    throw std::invalid_argument("no command was given; put the command after --");
  for (const auto& [name, option] : options) {
    setenv(option.variable, fmt::to_string(option.value).c_str(), 1);
  }
  return words.subspan(1);
}

/// Puts ../lib/emulator, relative to this program's folder, first on LD_LIBRARY_PATH.
void prepend_emulated_libraries() {
  const fs::path libraries =
      fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" / "emulator";
  if (!fs::exists(libraries)) {
    throw std::runtime_error(
        fmt::format("{} is missing; build the twinrank-emulate target", libraries.string()));
  }
  const char* others = std::getenv("LD_LIBRARY_PATH");
  std::string path = libraries.string();
  // An empty entry would have the dynamic linker search the working folder.
  if (others != nullptr && *others != '\0') path += fmt::format(":{}", others);
  setenv("LD_LIBRARY_PATH", path.c_str(), 1);
}

/// Runs the command and returns its exit status. Signals are forwarded to the command, so that this
/// process survives to remove the temporary folder. As in a shell, the status is 127 if the command
/// cannot start, and 128 + N if signal N ends it.
int run_to_end(std::span<char*> command) {
  static pid_t child = 0;
  if (const int error =
          posix_spawnp(&child, command[0], nullptr, nullptr, command.data(), environ)) {
    fmt::print(stderr, "twinrank-emulate: cannot run '{}': {}\n", command[0], std::strerror(error));
    return 127;
  }
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    std::signal(number, [](int received) { kill(child, received); });
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int emulate(std::span<char*> words) {
  if (!words.empty() &&
      (words[0] == std::string_view("--help") || words[0] == std::string_view("-h"))) {
    fmt::print("{}", kUsage);
    return 0;
  }
  const std::span<char*> command = apply_options(words);
  prepend_emulated_libraries();
  // The command's processes pass NCCL messages through this folder, and leave a file in it to
  // report a fault.
  std::string folder = fs::temp_directory_path() / "twinrank-emulate-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot make " + folder);
  setenv(kFolderVariable, folder.c_str(), 1);
  const int status = run_to_end(command);
  const bool faulted = fs::exists(fs::path(folder) / kFaultFile);
  fs::remove_all(folder);
  return faulted ? kFaultStatus : status;
}

}  // namespace
}  // namespace twinrank::emulator

int main(int argc, char** argv) try {
  return twinrank::emulator::emulate({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "twinrank-emulate: %s\n", error.what());
  // The status is 2 for bad usage, and 3 for any other error.
  return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 3;
}
