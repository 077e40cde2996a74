#pragma once

// The settings that twinrank-emulate passes to the emulated libraries through the environment, and
// the way that those libraries report a fault.

#include <cstdint>
#include <stdexcept>
#include <string>

namespace twinrank::emulator {

constexpr const char* kGpusVariable = "TWINRANK_EMULATOR_GPUS";
constexpr const char* kMemoryVariable = "TWINRANK_EMULATOR_MEMORY_MIB";
constexpr const char* kCapabilityVariable = "TWINRANK_EMULATOR_COMPUTE_CAPABILITY";
constexpr const char* kSeedVariable = "TWINRANK_EMULATOR_SEED";
/// A temporary folder that all of the command's processes share.
constexpr const char* kFolderVariable = "TWINRANK_EMULATOR_FOLDER";

/// A fault creates this file in the shared folder, so that a script that ignores an exit status
/// cannot hide the fault.
constexpr const char* kFaultFile = "fault";
/// The exit status of a process in which the emulator found a fault.
constexpr int kFaultStatus = 70;

struct Settings {
  int gpus = 0;
  /// The memory of each GPU.
  std::uint64_t memory_bytes = 0;
  /// Seeds the random order in which streams run.
  std::uint64_t seed = 0;
  std::string folder;
  /// For example, 90 for compute capability 9.0.
  int compute_capability = 0;
};

/// Reads the settings from the environment at the first call.
const Settings& settings();

/// Either undefined behaviour, which a real GPU may or may not tolerate, or a feature that the
/// emulator lacks.
class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Prints the message, and exits with kFaultStatus.
[[noreturn]] void report_fault(const char* message);

}  // namespace twinrank::emulator
