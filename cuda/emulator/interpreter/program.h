#pragma once

// A kernel's PTX, decoded for the emulator's interpreter. Each instruction becomes one call of a
// handler, which is a function that executes all lanes of a warp.

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "interpreter/global_memory.h"
#include "interpreter/mbarriers.h"
#include "interpreter/shared_memory.h"
#include "ptx/syntax.h"

namespace twinrank::emulator {

/// Every register has 64 bits. The bits above a value's width are undefined, and readers mask them.
using Bits = std::uint64_t;

/// One register's value in each lane, aligned for the host's vector instructions.
struct alignas(64) Lanes : std::array<Bits, kWarpLanes> {};

/// An index into a warp's registers. Constants, variables' addresses and special registers are
/// stored as registers too, so a handler needs only one kind of operand.
using Register = std::uint32_t;
/// Two registers always exist. Missing operands read kZero, and discarded results go to kSink.
constexpr Register kZero = 0;
constexpr Register kSink = 1;

/// A PTX scalar type, such as .u32 or .f16. `width` is in bits, and `mask` has that many low bits
/// set.
struct Type {
  /// Extends a value to 64 bits, with its sign if the type is signed.
  Bits widen(Bits x) const { return ((x & mask) ^ sign) - sign; }
  /// Maps a value to an unsigned number with the same ordering, for comparisons. Flipping the sign
  /// bit moves the negative numbers below the others.
  Bits key(Bits x) const { return (x & mask) ^ sign; }

  bool is_floating = false;
  unsigned width = 0;
  Bits mask = 0;
  /// The sign bit of a signed integer, or else 0.
  Bits sign = 0;
};

/// A PTX state space. A generic address can point into any of the others.
enum class Space : std::uint8_t { generic, global, shared, local, param };

/// The base addresses of shared memory, local memory and the parameters in the generic space.
constexpr Address kSharedWindow = Address{1} << 56;
constexpr Address kLocalWindow = Address{2} << 56;
constexpr Address kParameterWindow = Address{3} << 56;
/// The bits of a generic address that give the offset in a window.
constexpr Address kWindowOffsetMask = 0xffffffff;

/// How an instruction affects control flow.
enum class Flow : std::uint8_t {
  next,
  /// Jumps to the instruction whose index is `offset`.
  branch,
  exit,
  /// Waits for the whole block.
  barrier,
  /// Waits for the lanes in the member mask, which is the last operand.
  warp_wide,
  /// Waits for all lanes of the warp.
  whole_warp,
  /// Waits for a phase of an mbarrier.
  phase_wait
};

struct Warp;
struct Instruction;
/// Executes one instruction for the `active` lanes of a warp.
using Handler = void (*)(Warp& warp, const Instruction& instruction, Mask active);

/// One decoded PTX instruction.
struct Instruction {
  /// mma.m16n8k16 has the most `operands`: 4 registers of D, 4 of A, 2 of B and 4 of C.
  static constexpr int kMaxOperands = 14;

  Handler run = nullptr;
  /// In source order, with vectors such as {a, b} flattened, and addresses reduced to their base.
  std::array<Register, kMaxOperands> operands{};
  std::uint8_t operand_count = 0;
  Flow flow = Flow::next;
  bool is_branch_target = false;
  bool guard_is_negated = false;
  /// The predicate in `@p`, or kZero if the instruction has no guard.
  Register guard = kZero;
  /// The predicate `p` in a destination written `d|p`.
  Register second_result = kSink;
  Type type;
  /// An address's constant part, or a branch's target.
  std::int64_t offset = 0;
  Space space = Space::generic;
  /// Whether the access is atomic or volatile, which the PTX memory model calls strong.
  bool strong = false;
  /// Selects among the forms of an opcode. Each handler defines its own values.
  std::uint8_t variant = 0;
  /// The instruction as it is written in the PTX.
  std::string_view text;
  /// The registers of a wgmma's D, which are not among its `operands`.
  std::vector<Register> accumulators;
};

/// The position of one kernel argument in the launch's parameter buffer.
struct Parameter {
  std::size_t offset_bytes = 0;
  std::size_t size_bytes = 0;
};

/// One decoded kernel, with the memory and the registers that a launch of it needs.
struct Program {
  std::string name;
  std::vector<Parameter> parameters;
  std::size_t parameter_bytes = 0;
  std::size_t static_shared_bytes = 0;
  /// The local memory of each thread.
  std::size_t local_bytes = 0;
  /// The granularity of race detection: the kernel's smallest shared-memory access, up to 4 bytes.
  unsigned shared_cell_bytes = 4;
  /// The largest block that the kernel's __launch_bounds__ allow.
  unsigned max_threads = kMaxBlockThreads;
  /// Whether the kernel has mbarriers, TMA or wgmma, which need the slower detector of races.
  bool is_asynchronous = false;

  std::vector<Instruction> instructions;
  /// The number of registers that a thread needs, which starts with kZero and kSink.
  Register registers = 2;
  /// The registers that hold constants, with their values.
  std::vector<std::pair<Register, Bits>> constants;
  /// The special registers that the kernel reads, such as "%tid.x".
  std::vector<std::pair<Register, std::string_view>> special_registers;
};

/// Throws Violation for any instruction, or even any modifier, that the interpreter does not know.
Program decode(const ptx::Module& module, const ptx::Function& function);

/// A cp.async to shared memory that has not been waited for.
struct PendingCopy {
  int lane = 0;
  /// The number of groups that the lane had committed before this copy.
  int group = 0;
  std::uint32_t address = 0;
  std::array<std::byte, 16> bytes{};
};

constexpr int kWarpgroupWarps = 4;

/// One warp's part in its warpgroup's wgmma instructions.
struct WgmmaState {
  struct RegisterUse {
    /// The value of `fences` when an instruction other than wgmma last used the register.
    int fences = 0;
    /// The group, from 1, of the last wgmma that accumulated here, and how many registers it had.
    int group = 0;
    std::size_t width = 0;
  };

  /// The 16-byte chunks of shared memory that a wgmma may read until its group is waited for.
  struct Reads {
    int group = 0;
    std::uint32_t since = 0;
    std::vector<std::uint32_t> chunks;
  };

  /// How many fences the warp has run, and how many groups it has committed and waited for.
  int fences = 0;
  int committed = 0;
  int finished = 0;
  /// Indexed by the register. Empty unless the kernel is asynchronous.
  std::vector<RegisterUse> registers;
  std::vector<Reads> reads;
  /// A hash of the warpgroup-wide instructions so far and of their operands, on which the four
  /// warps must agree.
  std::uint64_t history = 0;
};

/// The state that an instruction can read and write.
struct Warp {
  Lanes& operand(const Instruction& instruction, int operand_index) const {
    return registers[instruction.operands[operand_index]];
  }
  /// The lane's thread index in the block.
  int thread(int lane) const { return (index * kWarpLanes) + lane; }

  Lanes* registers = nullptr;
  /// The warp's index in the block.
  int index = 0;
  KernelMemory* global = nullptr;
  SharedMemory* shared = nullptr;
  Mbarriers* mbarriers = nullptr;
  std::span<std::byte> parameters;
  /// The lanes' local memory, one lane after another.
  std::vector<std::byte> local;
  std::vector<PendingCopy> copies;
  /// For each lane, the number of cp.async groups that the lane has committed.
  std::array<int, kWarpLanes> committed_groups{};
  WgmmaState wgmma;
  /// The tensor maps in global memory that a fence has acquired, each with the lane that fenced.
  std::vector<std::pair<int, Address>> acquired_maps;
  /// The last lane that accessed memory, for error messages.
  int last_lane = 0;
};

/// Writes only the active lanes.
inline void assign(Lanes& to, const Lanes& from, Mask active) {
  if (active == kAllLanes) {
    to = from;
  } else {
    for_each_lane(active, [&](int lane) { to[lane] = from[lane]; });
  }
}

/// The mask of the lanes in which a predicate is true.
inline Mask lanes_where(const Lanes& predicate) {
  Bits mask = 0;
  for (Bits lane = 0; lane < kWarpLanes; ++lane) mask |= (predicate[lane] & 1) << lane;
  return static_cast<Mask>(mask);
}

}  // namespace twinrank::emulator
