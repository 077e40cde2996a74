// Carries the emulated NCCL's messages: in a map within one process, and as files between
// processes.

#include "nccl/mailbox.h"

#include <filesystem>
#include <fstream>
#include <unordered_map>

#include "settings.h"

namespace twinrank::emulator {
namespace {

using Messages = std::unordered_map<std::string, std::vector<std::byte>>;

Messages& local_messages() {
  // Never destroyed, since programs may call NCCL from their own static destructors.
  static Messages& messages = *new Messages;
  return messages;
}

}  // namespace

std::string Mailbox::path() const { return settings().folder + "/" + name_; }

void Mailbox::put(std::span<const std::byte> bytes) const {
  if (!crosses_processes_) {
    local_messages()[name_].assign(bytes.begin(), bytes.end());
    return;
  }
  // The rename is atomic, so the receiver never sees half of a message.
  const std::string partial = path() + ".partial";
  if (!std::ofstream(partial, std::ios::binary)
           .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes))
           .flush()) {
    throw Violation("cannot write " + partial);
  }
  std::filesystem::rename(partial, path());
}

bool Mailbox::has_message() const {
  return crosses_processes_ ? std::filesystem::exists(path()) : local_messages().contains(name_);
}

std::vector<std::byte> Mailbox::read() const {
  if (!crosses_processes_) return local_messages().at(name_);
  std::vector<std::byte> bytes(std::filesystem::file_size(path()));
  if (!std::ifstream(path(), std::ios::binary)
           .read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) {
    throw Violation("cannot read " + path());
  }
  return bytes;
}

void Mailbox::clear() const {
  if (crosses_processes_) {
    std::filesystem::remove(path());
  } else {
    local_messages().erase(name_);
  }
}

}  // namespace twinrank::emulator
