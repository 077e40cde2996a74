#pragma once

// Gives instructions their handlers, by the PTX manual. None of it uses the product's arithmetic.

#include <initializer_list>
#include <optional>
#include <type_traits>

#include "interpreter/program.h"

namespace twinrank::emulator {

/// An opcode's modifiers, which are ticked off as they are understood. One that is left over
/// makes the instruction unknown.
class Opcode {
 public:
  explicit Opcode(std::string_view text);

  bool is(std::string_view name) const { return name_ == name; }
  bool take(std::string_view modifier);
  bool take_all(std::initializer_list<std::string_view> modifiers);
  /// Takes the first that it has, and gives its place in the list.
  std::optional<int> take_one_of(std::initializer_list<std::string_view> modifiers);
  /// The types that end it, in order.
  const std::vector<Type>& types() const { return types_; }
  bool is_understood() const { return modifiers_.empty(); }

 private:
  std::string_view name_;
  ptx::Tokens modifiers_;
  std::vector<Type> types_;
};

/// "u32", without its dot.
std::optional<Type> type_named(std::string_view name);

/// What an opcode does, and how many operands it has.
struct Meaning {
  Handler run = nullptr;
  int operands = 0;
};

// Each returns nothing for an opcode that is not of its family, and may set the instruction's other
// fields. Its type is already the opcode's last.

std::optional<Meaning> integer_meaning(Opcode& opcode, Instruction& instruction);
std::optional<Meaning> floating_meaning(Opcode& opcode, Instruction& instruction);
std::optional<Meaning> memory_meaning(Opcode& opcode, Instruction& instruction);
std::optional<Meaning> control_meaning(Opcode& opcode, Instruction& instruction);
std::optional<Meaning> matrix_meaning(Opcode& opcode, Instruction& instruction);

/// For an instruction that is `aligned`. Throws Violation.
void require_whole_warp(Mask active);

/// How a barrier combines a predicate over the block, as its `variant`.
enum class BarrierVote : std::uint8_t { none, any, all };

/// The meaning of `Function(instruction, sources...)`, applied in each lane. Inactive lanes are
/// computed too, which lets the compiler use vectors, so it must not trap on any input.
template <typename Function>
Meaning lanewise(Function /*function*/) {
  using Source = const Instruction&;
  constexpr int kSources = 1 + (std::is_invocable_v<Function, Source, Bits, Bits> ? 1 : 0) +
                           (std::is_invocable_v<Function, Source, Bits, Bits, Bits> ? 2 : 0) +
                           (std::is_invocable_v<Function, Source, Bits, Bits, Bits, Bits> ? 3 : 0);
  const Handler run = [](Warp& warp, const Instruction& instruction, Mask active) {
    [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
      const std::array<const Lanes*, kSources> sources{&warp.operand(instruction, kIndex + 1)...};
      Lanes result;
      for (int lane = 0; lane < kWarpLanes; ++lane) {
        result[lane] = Function()(instruction, (*sources[kIndex])[lane]...);
      }
      assign(warp.operand(instruction, 0), result, active);
    }(std::make_integer_sequence<int, kSources>());
  };
  return {run, kSources + 1};
}

}  // namespace twinrank::emulator
