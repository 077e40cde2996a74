#pragma once

// Maps opcodes to the functions that execute them, following the PTX manual. None of this code uses
// twinrank's own arithmetic, so a mistake there cannot cancel itself out in the tests.

#include <initializer_list>
#include <optional>
#include <type_traits>

#include "interpreter/program.h"

namespace twinrank::emulator {

/// An opcode split into its name, its types and its other modifiers. A decoder consumes each
/// modifier that it implements, and any modifier that is left over makes the instruction unknown.
class Opcode {
 public:
  explicit Opcode(std::string_view text);

  bool is(std::string_view name) const { return name_ == name; }
  /// Removes the modifier, and returns whether the opcode had it.
  bool consume(std::string_view modifier);
  /// Consumes the modifiers in order, and returns false at the first that the opcode lacks.
  bool consume_all(std::initializer_list<std::string_view> modifiers);
  /// Consumes the first of `modifiers` that the opcode has, and returns its index in the list.
  std::optional<int> consume_one_of(std::initializer_list<std::string_view> modifiers);
  /// The opcode's type suffixes, in order: f32 and then s32, for cvt.rn.f32.s32.
  const std::vector<Type>& types() const { return types_; }
  bool is_fully_consumed() const { return modifiers_.empty(); }

 private:
  std::string_view name_;
  ptx::Tokens modifiers_;
  std::vector<Type> types_;
};

/// Parses a type's name without its dot, such as "u32".
std::optional<Type> type_named(std::string_view name);

/// The function that executes an opcode, and the number of operands that the function expects.
struct Semantics {
  Handler run = nullptr;
  int operands = 0;
};

// One decoder for each family of opcodes. A decoder returns nothing for an opcode outside its
// family, and may set the instruction's other fields. On entry, `instruction.type` is the opcode's
// last type suffix.

std::optional<Semantics> decode_integer(Opcode& opcode, Instruction& instruction);
std::optional<Semantics> decode_floating(Opcode& opcode, Instruction& instruction);
std::optional<Semantics> decode_memory(Opcode& opcode, Instruction& instruction);
std::optional<Semantics> decode_control(Opcode& opcode, Instruction& instruction);
std::optional<Semantics> decode_matrix(Opcode& opcode, Instruction& instruction);
// These two families make a kernel asynchronous.
std::optional<Semantics> decode_pipeline(Opcode& opcode, Instruction& instruction);
std::optional<Semantics> decode_warpgroup(Opcode& opcode, Instruction& instruction);

/// Whether the mbarrier phase that each active lane of a Flow::phase_wait names has ended.
bool phases_have_ended(const Warp& warp, const Instruction& instruction, Mask active);
/// Notes the registers that an instruction uses. Throws Violation if a wgmma still has one of them.
void note_register_uses(Warp& warp, const Instruction& instruction);

/// Throws Violation unless all 32 lanes are active, as an `.aligned` instruction requires.
void require_whole_warp(Mask active);

/// The `variant` of a barrier: how the barrier reduces a predicate over the block.
enum class BarrierVote : std::uint8_t { none, any, all };

/// Makes a handler that applies `Function(instruction, sources...)` in each lane. The handler also
/// computes the inactive lanes, so that the loop vectorises, and `Function` must therefore not trap
/// on any input.
template <typename Function>
Semantics lanewise(Function /*function*/) {
  using Source = const Instruction&;
  // The number of source operands, from 1 to 4, is the number of Bits that `Function` takes.
  constexpr int kSources = 1 + (std::is_invocable_v<Function, Source, Bits, Bits> ? 1 : 0) +
                           (std::is_invocable_v<Function, Source, Bits, Bits, Bits> ? 2 : 0) +
                           (std::is_invocable_v<Function, Source, Bits, Bits, Bits, Bits> ? 3 : 0);
  const Handler run = [](Warp& warp, const Instruction& instruction, Mask active) {
    [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
      // Operand 0 is the destination, and the sources follow it.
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
