#pragma once

// What twinrank-emulate tells the stand-in libraries, and how they answer with a fault.

#include <cstdint>
#include <stdexcept>
#include <string>

namespace twinrank::emulator {

constexpr const char* kGpusVariable = "TWINRANK_EMULATOR_GPUS";
constexpr const char* kMemoryVariable = "TWINRANK_EMULATOR_MEMORY_MIB";
constexpr const char* kCapabilityVariable = "TWINRANK_EMULATOR_COMPUTE_CAPABILITY";
constexpr const char* kSeedVariable = "TWINRANK_EMULATOR_SEED";
/// Shared by all the command's processes.
constexpr const char* kFolderVariable = "TWINRANK_EMULATOR_FOLDER";

/// Made in that folder at a fault, so that a script that ignores a status cannot hide one.
constexpr const char* kFaultFile = "fault";
constexpr int kFaultStatus = 70;

struct Settings {
  int gpus = 0;
  std::uint64_t memory_bytes = 0;
  std::uint64_t seed = 0;
  std::string folder;
  /// 90 for 9.0
  int compute_capability = 0;
};

/// From the environment.
const Settings& settings();

/// Something that a GPU might forgive today and not tomorrow, or that the emulator cannot do.
class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Prints the message, and ends the process.
[[noreturn]] void report_fault(const char* message);

}  // namespace twinrank::emulator
