#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace twinrank::emulator {

/// Holds one named message of the emulated NCCL until it is received. The message stays in memory
/// if both ends are in this process, and otherwise goes in a file of the temporary folder that
/// twinrank-emulate creates for its processes.
class Mailbox {
 public:
  Mailbox(std::string name, bool crosses_processes)
      : name_(std::move(name)), crosses_processes_(crosses_processes) {}

  void put(std::span<const std::byte> bytes) const;
  bool has_message() const;
  /// `read` and `clear` require `has_message()`.
  std::vector<std::byte> read() const;
  void clear() const;

 private:
  std::string path() const;

  std::string name_;
  bool crosses_processes_;
};

}  // namespace twinrank::emulator
