// Branches, barriers, and what the lanes of a warp do together.

#include "interpreter/opcodes.h"

namespace twinrank::emulator {
namespace {

void do_nothing(Warp& /*warp*/, const Instruction& /*instruction*/, Mask /*active*/) {}

enum class Shuffle : std::uint8_t { up, down, butterfly, index };

/// The lane that `lane` reads, or nothing if that is outside its segment.
std::optional<int> source_lane(Shuffle mode, int lane, Bits operand, Bits packed_limits) {
  const auto distance = static_cast<int>(operand & 31);
  const auto segment_bits = static_cast<int>((packed_limits >> 8) & 31);
  const int first = lane & segment_bits;
  const int limit = first | (static_cast<int>(packed_limits & 31) & ~segment_bits);
  if (mode == Shuffle::up) {
    return lane - distance >= limit ? std::optional(lane - distance) : std::nullopt;
  }
  int source = first | (distance & ~segment_bits);
  if (mode == Shuffle::down) source = lane + distance;
  if (mode == Shuffle::butterfly) source = lane ^ distance;
  return source <= limit ? std::optional(source) : std::nullopt;
}

void shuffle(Warp& warp, const Instruction& in, Mask active) {
  const Lanes values = warp.operand(in, 1);
  for_each_lane(active, [&](int lane) {
    const std::optional<int> source = source_lane(
        Shuffle{in.variant}, lane, warp.operand(in, 2)[lane], warp.operand(in, 3)[lane]);
    const int from = source.value_or(lane);
    // What a lane that takes no part gives is undefined, so it is poison.
    warp.operand(in, 0)[lane] = ((active >> from) & 1) != 0 ? values[from] : ~Bits{0};
    warp.registers[in.second_result][lane] = source ? 1 : 0;
  });
}

enum class Vote : std::uint8_t { ballot, any, all };

void vote(Warp& warp, const Instruction& in, Mask active) {
  const Mask in_favour = lanes_where(warp.operand(in, 1));
  for_each_lane(active, [&](int lane) {
    const Mask voters = static_cast<Mask>(warp.operand(in, 2)[lane]) & active;
    Bits outcome = in_favour & voters;
    if (Vote{in.variant} == Vote::any) outcome = outcome != 0 ? 1 : 0;
    if (Vote{in.variant} == Vote::all) outcome = outcome == voters ? 1 : 0;
    warp.operand(in, 0)[lane] = outcome;
  });
}

void pass_warp_barrier(Warp& warp, const Instruction& /*instruction*/, Mask /*active*/) {
  warp.shared->pass_warp_barrier(warp.index);
}

std::optional<Meaning> warp_wide(Instruction& instruction, std::optional<int> variant,
                                 Meaning meaning) {
  if (!variant) return std::nullopt;
  instruction.flow = Flow::warp_wide;
  instruction.variant = *variant;
  return meaning;
}

/// Only the barrier of the whole block, which has no count of threads.
std::optional<Meaning> barrier_meaning(Opcode& op, Instruction& instruction) {
  if (op.take("warp"))
    return warp_wide(instruction, op.take_one_of({"sync"}), {pass_warp_barrier, 1});
  instruction.flow = Flow::barrier;
  if (op.take("sync")) return Meaning{do_nothing, 1};
  const std::optional<int> combination = op.take_one_of({"or", "and"});
  if (!op.take("red") || !combination) return std::nullopt;
  instruction.variant = *combination + 1;
  return Meaning{do_nothing, 3};
}

}  // namespace

std::optional<Meaning> control_meaning(Opcode& opcode, Instruction& instruction) {
  if (opcode.is("bra") || opcode.is("ret") || opcode.is("exit")) {
    opcode.take("uni");
    instruction.flow = opcode.is("bra") ? Flow::branch : Flow::exit;
    return Meaning{do_nothing, 0};
  }
  if (opcode.is("bar")) return barrier_meaning(opcode, instruction);
  if (opcode.is("shfl") && opcode.take("sync")) {
    return warp_wide(instruction, opcode.take_one_of({"up", "down", "bfly", "idx"}), {shuffle, 5});
  }
  if (opcode.is("vote") && opcode.take("sync")) {
    return warp_wide(instruction, opcode.take_one_of({"ballot", "any", "all"}), {vote, 3});
  }
  if (opcode.is("membar") && opcode.take_one_of({"cta", "gl", "sys"}))
    return Meaning{do_nothing, 0};
  if (opcode.is("nanosleep")) return Meaning{do_nothing, 1};
  return std::nullopt;
}

}  // namespace twinrank::emulator
