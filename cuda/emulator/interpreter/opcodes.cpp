// Splits a PTX opcode, such as ld.global.f32, into its name, its types and its other modifiers.

#include "interpreter/opcodes.h"

#include <algorithm>
#include <charconv>

#include "settings.h"

namespace twinrank::emulator {

std::optional<Type> type_named(std::string_view name) {
  if (name == "pred") return Type{.width = 1, .mask = 1};
  // Any other type is a letter and a width in bits: b for untyped bits, u for unsigned, s for
  // signed or f for floating point.
  if (name.empty() || std::string_view("busf").find(name.front()) == std::string_view::npos) {
    return std::nullopt;
  }
  unsigned width = 0;
  const auto [end, error] = std::from_chars(name.begin() + 1, name.end(), width);
  if (end != name.end() || !std::has_single_bit(width) || width < 8 || width > 64) {
    return std::nullopt;
  }
  Type type{.is_floating = name.front() == 'f', .width = width, .mask = ~Bits{0} >> (64 - width)};
  if (name.front() == 's') type.sign = Bits{1} << (width - 1);
  return type;
}

void require_whole_warp(Mask active) {
  if (active != kAllLanes) throw Violation("only some lanes of a warp run an aligned instruction");
}

Opcode::Opcode(std::string_view text) {
  const ptx::Tokens parts = ptx::opcode_parts(text);
  name_ = parts.front();
  for (const std::string_view part : std::span(parts).subspan(1)) {
    if (const std::optional<Type> type = type_named(part)) {
      types_.push_back(*type);
    } else {
      modifiers_.push_back(part);
    }
  }
}

bool Opcode::consume(std::string_view modifier) { return std::erase(modifiers_, modifier) > 0; }

bool Opcode::consume_all(std::initializer_list<std::string_view> modifiers) {
  return std::ranges::all_of(modifiers, [&](auto modifier) { return consume(modifier); });
}

std::optional<int> Opcode::consume_one_of(std::initializer_list<std::string_view> modifiers) {
  const auto* taken =
      std::ranges::find_if(modifiers, [&](auto modifier) { return consume(modifier); });
  if (taken == modifiers.end()) return std::nullopt;
  return static_cast<int>(taken - modifiers.begin());
}

}  // namespace twinrank::emulator
