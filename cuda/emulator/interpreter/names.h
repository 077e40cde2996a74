#pragma once

#include <unordered_map>

#include "interpreter/program.h"

namespace twinrank::emulator {

/// Lays out a kernel's parameters and variables, and gives every name and number in it a register.
/// All that cannot be resolved throws Violation.
class Names {
 public:
  explicit Names(Program& program) : program_(&program) {}

  /// `.param`, `.shared` and `.local`. Dynamic shared memory must come after all that is static.
  void declare_variable(std::span<const std::string_view> tokens);

  void open_scope() { scopes_.emplace_back(); }
  void close_scope() { scopes_.pop_back(); }
  /// `.reg`
  void declare_registers(std::span<const std::string_view> tokens);

  Register resolve(std::string_view word);
  Register constant(Bits value);

 private:
  Program* program_;
  std::unordered_map<std::string_view, Bits> addresses_;
  /// Registers that were declared singly, and the first of each family such as `%r<9>`.
  std::vector<std::unordered_map<std::string_view, Register>> scopes_{1};
  std::unordered_map<std::string_view, Register> families_;
  std::unordered_map<Bits, Register> constants_;
};

/// An integer, or a float32 given by its bits.
Bits parse_number(std::string_view word);

}  // namespace twinrank::emulator
