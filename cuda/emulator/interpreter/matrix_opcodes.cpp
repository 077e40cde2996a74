// The PTX interpreter's warp-level tensor-core instruction, mma.m16n8k16, with the fragment layouts
// of the PTX manual.

#include "interpreter/opcodes.h"
#include "interpreter/tensor_core_sum.h"
#include "settings.h"

namespace twinrank::emulator {
namespace {

constexpr int kMmaRows = 16;
constexpr int kMmaColumns = 8;
constexpr int kMmaK = 16;

/// Compute capability 8.x sums as Ampere does, and 9.x and 10.x as Hopper does.
Generation generation() {
  const int capability = settings().compute_capability;
  if (capability >= 110) throw Violation("the tensor cores of this generation are not emulated");
  return capability < 90 ? kAmpere : kHopper;
}

/// Sets elements `first` and `first + 1` from the low and high halves of a 32-bit register.
void set_pair(MmaVector<kMmaK>& vector, int first, Bits pair, Format format) {
  vector.set(first, pair, format);
  vector.set(first + 1, pair >> 16, format);
}

/// D = A B + C. The operands are four registers of D, four of A, two of B and four of C. The lanes'
/// fragments are first gathered into whole rows of A and columns of B.
void execute_mma(Warp& warp, const Instruction& in, Mask active) {
  require_whole_warp(active);
  const Format format = in.variant == 0 ? kFloat16 : kBfloat16;
  const int product_bits = 2 * format.fraction_bits;
  const Generation model = generation();
  // Each 4 adjacent lanes (a group) share a row of A and a column of B, and each lane holds a pair
  // of adjacent values of K. A's odd registers are 8 rows further down. A's last two registers, and
  // B's second, are 8 further along K.
  std::array<MmaVector<kMmaK>, kMmaRows> a{};
  std::array<MmaVector<kMmaK>, kMmaColumns> b{};
  std::array<Lanes, 4> c{};
  for (int i = 0; i < 4; ++i) {
    c[i] = warp.operand(in, 10 + i);
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      const int group = lane / 4;
      const int pair = lane % 4 * 2;
      set_pair(a[group + (i % 2 * 8)], pair + (i / 2 * 8), warp.operand(in, 4 + i)[lane], format);
      if (i < 2) set_pair(b[group], pair + (i * 8), warp.operand(in, 8 + i)[lane], format);
    }
  }
  // A lane's registers of C and D are two adjacent columns of its group's row, and then the same
  // columns 8 rows further down.
  for (int i = 0; i < 4; ++i) {
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      const auto& row = a[(lane / 4) + (i / 2 * 8)];
      const auto& column = b[(lane % 4 * 2) + (i % 2)];
      Bits sum = c[i][lane];
      // Hopper sums all 16 products as one block, and Ampere as two blocks of 8.
      if (model.products_per_block == kMmaK) {
        sum = fused_sum<kMmaK>(row, column, /*first=*/0, sum, product_bits, model);
      } else {
        for (const int first : {0, kMmaK / 2}) {
          sum = fused_sum<kMmaK / 2>(row, column, first, sum, product_bits, model);
        }
      }
      warp.operand(in, i)[lane] = sum;
    }
  }
}

}  // namespace

std::optional<Semantics> decode_matrix(Opcode& opcode, Instruction& instruction) {
  if (!opcode.is("mma") || !opcode.consume_all({"sync", "aligned", "m16n8k16"}))
    return std::nullopt;
  // The order of these modifiers matters, so they are matched as text.
  const bool is_float16 =
      instruction.text.find(".row.col.f32.f16.f16.f32") != std::string_view::npos;
  const bool is_bfloat16 =
      instruction.text.find(".row.col.f32.bf16.bf16.f32") != std::string_view::npos;
  if (!is_float16 && !is_bfloat16) return std::nullopt;
  // Opcode treats bf16 as a modifier and not as a type. It comes last here, since a float16 mma
  // lacks it.
  opcode.consume_all({"row", "col", "bf16"});
  instruction.variant = is_float16 ? 0 : 1;
  instruction.flow = Flow::whole_warp;
  return Semantics{execute_mma, Instruction::kMaxOperands};
}

}  // namespace twinrank::emulator
