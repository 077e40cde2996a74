#pragma once

#include <unordered_map>

#include "interpreter/program.h"

namespace twinrank::emulator {

/// Lays out a PTX kernel's parameters and variables, and assigns one of the interpreter's registers
/// to every name and constant in the kernel. A name that cannot be resolved throws Violation.
class SymbolTable {
 public:
  explicit SymbolTable(Program& program) : program_(&program) {}

  /// Takes a `.param`, `.shared` or `.local` declaration. Dynamic shared memory must be declared
  /// after all static shared memory.
  void declare_variable(std::span<const std::string_view> tokens);

  void open_scope() { scopes_.emplace_back(); }
  void close_scope() { scopes_.pop_back(); }
  /// Takes a `.reg` declaration.
  void declare_registers(std::span<const std::string_view> tokens);

  /// The register that holds an operand, which may be a register's name, a number, or a variable's
  /// name, which stands for the variable's address.
  Register resolve(std::string_view word);
  /// The register that holds `value` in every lane. Equal constants share a register.
  Register constant(Bits value);

 private:
  Program* program_;
  /// Each variable's offset in its own state space: parameters, shared memory or local memory.
  std::unordered_map<std::string_view, Bits> addresses_;
  /// The registers that were declared by name, for each open scope.
  std::vector<std::unordered_map<std::string_view, Register>> scopes_{1};
  /// The first register of each numbered range, such as `%r<9>`.
  std::unordered_map<std::string_view, Register> numbered_ranges_;
  std::unordered_map<Bits, Register> constants_;
};

/// Parses an integer, or a float32 in PTX's hexadecimal form, such as 0f3F800000.
Bits parse_number(std::string_view word);

}  // namespace twinrank::emulator
