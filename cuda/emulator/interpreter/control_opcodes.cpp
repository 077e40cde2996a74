// The PTX interpreter's branches, barriers, and warp-level shuffles and votes.

#include "interpreter/opcodes.h"

namespace twinrank::emulator {
namespace {

void do_nothing(Warp& /*warp*/, const Instruction& /*instruction*/, Mask /*active*/) {}

/// The modes of shfl, in the order in which `decode_control` lists their modifiers.
enum class Shuffle : std::uint8_t { up, down, butterfly, index };

/// The lane that `lane` reads, or nothing if that lane is out of range. `packed_limits` is shfl's
/// operand c, with the clamp value in bits 0 to 4 and the segment mask in bits 8 to 12.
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

/// shfl.sync d|p, a, b, c, membermask. The predicate p says whether the source lane was in range,
/// and a lane whose source is out of range reads its own value. The values of `a` are copied first,
/// because `d` may be the same register.
void shuffle(Warp& warp, const Instruction& in, Mask active) {
  const Lanes values = warp.operand(in, 1);
  for_each_lane(active, [&](int lane) {
    const std::optional<int> source = source_lane(
        Shuffle{in.variant}, lane, warp.operand(in, 2)[lane], warp.operand(in, 3)[lane]);
    const int from = source.value_or(lane);
    // Reading from an inactive lane is undefined, so the result is all ones, which reads as NaN or
    // -1 and is likely to fail a test.
    warp.operand(in, 0)[lane] = ((active >> from) & 1) != 0 ? values[from] : ~Bits{0};
    warp.registers[in.second_result][lane] = source ? 1 : 0;
  });
}

/// The modes of vote, in the order in which `decode_control` lists their modifiers.
enum class Vote : std::uint8_t { ballot, any, all };

/// vote.sync d, predicate, membermask.
void vote(Warp& warp, const Instruction& in, Mask active) {
  const Mask true_lanes = lanes_where(warp.operand(in, 1));
  for_each_lane(active, [&](int lane) {
    const Mask voters = static_cast<Mask>(warp.operand(in, 2)[lane]) & active;
    Bits outcome = true_lanes & voters;
    if (Vote{in.variant} == Vote::any) outcome = outcome != 0 ? 1 : 0;
    if (Vote{in.variant} == Vote::all) outcome = outcome == voters ? 1 : 0;
    warp.operand(in, 0)[lane] = outcome;
  });
}

void pass_warp_barrier(Warp& warp, const Instruction& /*instruction*/, Mask /*active*/) {
  warp.shared->pass_warp_barrier(warp.index);
}

/// Marks an instruction as waiting for the lanes in its member mask, if its mode was recognised.
std::optional<Semantics> warp_wide(Instruction& instruction, std::optional<int> variant,
                                   Semantics semantics) {
  if (!variant) return std::nullopt;
  instruction.flow = Flow::warp_wide;
  instruction.variant = *variant;
  return semantics;
}

/// Supports __syncwarp and the barrier of the whole block, but not a barrier with a thread count.
std::optional<Semantics> decode_barrier(Opcode& op, Instruction& instruction) {
  if (op.consume("warp")) {
    return warp_wide(instruction, op.consume_one_of({"sync"}),
                     {.run = pass_warp_barrier, .operands = 1});
  }
  // A block barrier needs no handler, because grid.cpp passes the barrier for all warps together.
  instruction.flow = Flow::barrier;
  if (op.consume("sync")) return Semantics{.run = do_nothing, .operands = 1};
  const std::optional<int> combination = op.consume_one_of({"or", "and"});
  if (!op.consume("red") || !combination) return std::nullopt;
  // The variant is a BarrierVote: `any` for bar.red.or, and `all` for bar.red.and.
  instruction.variant = *combination + 1;
  return Semantics{.run = do_nothing, .operands = 3};
}

}  // namespace

std::optional<Semantics> decode_control(Opcode& opcode, Instruction& instruction) {
  if (opcode.is("bra") || opcode.is("ret") || opcode.is("exit")) {
    // WarpRunner carries out a branch or an exit, so neither needs a handler.
    opcode.consume("uni");
    instruction.flow = opcode.is("bra") ? Flow::branch : Flow::exit;
    return Semantics{.run = do_nothing, .operands = 0};
  }
  if (opcode.is("bar")) return decode_barrier(opcode, instruction);
  if (opcode.is("shfl") && opcode.consume("sync")) {
    return warp_wide(instruction, opcode.consume_one_of({"up", "down", "bfly", "idx"}),
                     {.run = shuffle, .operands = 5});
  }
  if (opcode.is("vote") && opcode.consume("sync")) {
    return warp_wide(instruction, opcode.consume_one_of({"ballot", "any", "all"}),
                     {.run = vote, .operands = 3});
  }
  // Threads run one at a time, so memory fences have nothing to do.
  if (opcode.is("membar") && opcode.consume_one_of({"cta", "gl", "sys"}))
    return Semantics{.run = do_nothing, .operands = 0};
  if (opcode.is("nanosleep")) return Semantics{.run = do_nothing, .operands = 1};
  return std::nullopt;
}

}  // namespace twinrank::emulator
