#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace twinrank::emulator {

/// Where a named message waits to be taken: in memory if both ends are in this process, and
/// otherwise in a file of the folder that the command's processes share.
class Mailbox {
 public:
  Mailbox(std::string name, bool crosses_processes)
      : name_(std::move(name)), crosses_processes_(crosses_processes) {}

  void put(std::span<const std::byte> bytes) const;
  bool is_full() const;
  /// These two need it to be full.
  std::vector<std::byte> look() const;
  void empty() const;

 private:
  std::string path() const;

  std::string name_;
  bool crosses_processes_;
};

}  // namespace twinrank::emulator
