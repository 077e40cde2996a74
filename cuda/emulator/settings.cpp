// Reads the emulator's settings from the environment, and ends the process after a fault.

#include "settings.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>

namespace twinrank::emulator {
namespace {

constexpr std::uint64_t kBytesPerMib = std::uint64_t{1} << 20;

const char* required_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr)
    report_fault("the emulated CUDA and NCCL libraries work only under twinrank-emulate");
  return value;
}

}  // namespace

const Settings& settings() {
  // Never destroyed, since programs call CUDA from their own static destructors.
  static const Settings& from_environment =
      *new Settings{.gpus = std::stoi(required_variable(kGpusVariable)),
                    .memory_bytes = std::stoull(required_variable(kMemoryVariable)) * kBytesPerMib,
                    .seed = std::stoull(required_variable(kSeedVariable)),
                    .folder = required_variable(kFolderVariable),
                    .compute_capability = std::stoi(required_variable(kCapabilityVariable))};
  return from_environment;
}

void report_fault(const char* message) {
  std::fprintf(stderr, "twinrank-emulate: %s\n", message);
  if (const char* folder = std::getenv(kFolderVariable)) {
    std::ofstream(std::string(folder) + "/" + kFaultFile) << message << '\n';
  }
  std::fflush(stdout);
  std::_Exit(kFaultStatus);
}

}  // namespace twinrank::emulator
