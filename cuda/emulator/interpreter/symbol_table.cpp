// Resolves the names and numbers in a kernel's PTX to registers of the interpreter, and gives each
// variable and parameter its address.

#include "interpreter/symbol_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <ranges>

#include "interpreter/opcodes.h"
#include "settings.h"

namespace twinrank::emulator {
namespace {

bool is_digit(char c) { return std::isdigit(static_cast<unsigned char>(c)) != 0; }

struct Variable {
  std::string_view name;
  std::size_t alignment_bytes = 0;
  std::size_t size_bytes = 0;
};

/// Parses a declaration such as ".shared .align 4 .b8 name[256]". Empty brackets give a size of 0.
Variable parse_variable(std::span<const std::string_view> tokens) {
  Variable variable;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] == ".align") {
      variable.alignment_bytes = parse_number(tokens[++i]);
    } else if (tokens[i] == "[") {
      variable.size_bytes *= tokens[i + 1] == "]" ? 0 : parse_number(tokens[i + 1]);
    } else if (tokens[i].starts_with('.')) {
      const std::optional<Type> type = type_named(tokens[i].substr(1));
      if (type) variable.size_bytes = type->width / 8;
      variable.alignment_bytes = std::max(variable.alignment_bytes, variable.size_bytes);
    } else if (variable.name.empty()) {
      variable.name = tokens[i];
    }
  }
  if (variable.alignment_bytes == 0)
    throw Violation(fmt::format("{} has an unknown type", variable.name));
  return variable;
}

/// Returns the variable's aligned offset, and advances `used_bytes` past the variable.
std::size_t lay_out(const Variable& variable, std::size_t& used_bytes) {
  const std::size_t alignment = variable.alignment_bytes;
  const std::size_t offset = (used_bytes + alignment - 1) / alignment * alignment;
  used_bytes = offset + variable.size_bytes;
  return offset;
}

}  // namespace

Bits parse_number(std::string_view word) {
  std::string_view digits = word;
  if (digits.ends_with('U')) digits.remove_suffix(1);
  const bool is_hex =
      digits.starts_with("0x") || digits.starts_with("0f") || digits.starts_with("0F");
  if (is_hex) digits.remove_prefix(2);
  Bits value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, is_hex ? 16 : 10);
  const bool is_octal = !is_hex && digits.size() > 1 && digits.front() == '0';
  if (error != std::errc() || end != digits.end() || is_octal) {
    throw Violation(fmt::format("the number {} has a form that is not emulated", word));
  }
  return value;
}

void SymbolTable::declare_variable(std::span<const std::string_view> tokens) {
  const Variable variable = parse_variable(tokens);
  Bits& address = addresses_[variable.name];
  if (tokens.front() == ".param") {
    address = lay_out(variable, program_->parameter_bytes);
    program_->parameters.push_back({address, variable.size_bytes});
  } else {
    address = lay_out(variable, tokens.front() == ".local" ? program_->local_bytes
                                                           : program_->static_shared_bytes);
  }
}

void SymbolTable::declare_registers(std::span<const std::string_view> tokens) {
  // `.reg .b32 %r<9>` has 6 tokens, and declares %r0 to %r8. Any other form lists the names.
  if (tokens.size() == 6 && tokens[3] == "<") {
    numbered_ranges_[tokens[2]] = program_->registers;
    program_->registers += parse_number(tokens[4]);
    return;
  }
  for (const std::string_view token : tokens) {
    if (!token.starts_with('.') && token != ",") scopes_.back()[token] = program_->registers++;
  }
}

Register SymbolTable::resolve(std::string_view word) {
  if (word == "_") return kSink;
  if (word == "WARP_SZ") return constant(kWarpLanes);
  if (is_digit(word.front())) return constant(parse_number(word));
  for (const auto& scope : std::views::reverse(scopes_)) {
    if (const auto single = scope.find(word); single != scope.end()) return single->second;
  }
  // A numbered register, such as %r5, is an offset from the first register of its range.
  const std::size_t stem = word.find_last_not_of("0123456789") + 1;
  if (const auto range = numbered_ranges_.find(word.substr(0, stem));
      range != numbered_ranges_.end()) {
    return range->second + parse_number(word.substr(stem));
  }
  if (const auto address = addresses_.find(word); address != addresses_.end()) {
    return constant(address->second);
  }
  // Any other name that starts with % is a special register, which the grid runner fills.
  if (!word.starts_with('%')) throw Violation(fmt::format("the name {} is not emulated", word));
  program_->special_registers.emplace_back(program_->registers, word);
  return scopes_.front()[word] = program_->registers++;
}

Register SymbolTable::constant(Bits value) {
  const auto [entry, is_new] = constants_.try_emplace(value, program_->registers);
  if (is_new) program_->constants.emplace_back(program_->registers++, value);
  return entry->second;
}

}  // namespace twinrank::emulator
