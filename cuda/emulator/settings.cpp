#include "settings.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>

namespace twinrank::emulator {
namespace {

const char* variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr)
    report_fault("the emulated CUDA and NCCL libraries work only under twinrank-emulate");
  return value;
}

}  // namespace

const Settings& settings() {
  // Never destroyed, since programs call CUDA from their own static destructors.
  static const Settings& read = *new Settings{
      std::stoi(variable(kGpusVariable)), std::stoull(variable(kMemoryVariable)) << 20,
      std::stoull(variable(kSeedVariable)), variable(kFolderVariable),
      std::stoi(variable(kCapabilityVariable))};
  return read;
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
