// Turns a PTX function into a Program, which the interpreter can run. A first pass finds the labels
// and variables, since a branch may jump forward. A second pass resolves each instruction's
// operands, and picks the function that executes the instruction (its handler).

#include <fmt/format.h>

#include <algorithm>

#include "interpreter/opcodes.h"
#include "interpreter/symbol_table.h"
#include "settings.h"

namespace twinrank::emulator {
namespace {

using TokenSpan = std::span<const std::string_view>;

class Decoder {
 public:
  Decoder(const ptx::Module& module, const ptx::Function& function)
      : statements_(ptx::parse_body(function.body)) {
    program_.name = ptx::readable_name(function.name);
    read_header(function.header);
    find_labels_and_variables();
    // Dynamic shared memory is declared at module scope. It is laid out last, so that it starts
    // after the function's own static shared memory.
    for (const ptx::Statement& variable : module.variables) {
      if (std::ranges::count(variable.tokens, ".shared") > 0)
        symbols_.declare_variable(variable.tokens);
    }
  }

  Program decode() && {
    for (const ptx::Statement& statement : statements_) {
      try {
        decode_statement(statement);
      } catch (const Violation& problem) {
        throw Violation(fmt::format("{}, in `{}` of {}", problem.what(),
                                    ptx::one_line(statement.text), program_.name));
      }
    }
    // A kernel may run off its end without a `ret`.
    program_.instructions.push_back({.flow = Flow::exit});
    for (const auto& [name, index] : labels_) program_.instructions[index].is_branch_target = true;
    return std::move(program_);
  }

 private:
  /// Reads the kernel's parameters, and its launch bound (.maxntid).
  void read_header(TokenSpan tokens) {
    for (auto token = tokens.begin(); token != tokens.end(); ++token) {
      if (*token == ".param") {
        const auto ends = [](std::string_view next) { return next == "," || next == ")"; };
        symbols_.declare_variable({token, std::find_if(token, tokens.end(), ends)});
      } else if (*token == ".maxntid") {
        // The bound has up to three dimensions, and their product limits the block.
        program_.max_threads = parse_number(*++token);
        for (; token + 1 != tokens.end() && token[1] == ","; token += 2) {
          program_.max_threads *= parse_number(token[2]);
        }
      }
    }
  }

  /// The first pass. A label maps to the index of the instruction that follows it.
  void find_labels_and_variables() {
    std::int64_t instructions = 0;
    for (const ptx::Statement& statement : statements_) {
      const std::string_view first = statement.tokens.front();
      if (statement.is_instruction()) ++instructions;
      if (first == ".shared" || first == ".local") symbols_.declare_variable(statement.tokens);
      if (statement.is_label() && !labels_.emplace(first, instructions).second) {
        throw Violation(fmt::format("{} has the label {} twice", program_.name, first));
      }
    }
  }

  void decode_statement(const ptx::Statement& statement) {
    const std::string_view first = statement.tokens.front();
    if (statement.opens_scope()) {
      symbols_.open_scope();
    } else if (statement.closes_scope()) {
      symbols_.close_scope();
    } else if (statement.is_instruction()) {
      program_.instructions.push_back(instruction_for(statement));
    } else if (first == ".reg") {
      symbols_.declare_registers(statement.tokens);
    } else if (!statement.is_label() && first != ".shared" && first != ".local" &&
               first != ".pragma") {
      throw Violation("a directive that is not emulated");
    }
  }

  Instruction instruction_for(const ptx::Statement& statement) {
    const TokenSpan tokens = statement.tokens;
    const std::size_t opcode_index = statement.opcode_index();
    Instruction instruction{.text = statement.text};
    // Any tokens before the opcode are a guard predicate, `@p` or `@!p`.
    if (opcode_index > 0) {
      instruction.guard = symbols_.resolve(tokens[opcode_index - 1]);
      instruction.guard_is_negated = tokens[1] == "!";
    }
    Opcode opcode(tokens[opcode_index]);
    if (!opcode.types().empty()) instruction.type = opcode.types().back();
    if (opcode.is("bra")) {
      instruction.offset = labels_.at(tokens.back());
    } else {
      TokenSpan operands = tokens.subspan(opcode_index + 1);
      if (opcode.is("wgmma")) operands = read_accumulators(operands, instruction);
      read_operands(operands, instruction);
    }
    set_handler(opcode, instruction);
    update_shared_cell_size(opcode, instruction);
    return instruction;
  }

  /// Reads a leading list in braces, if there is one, and returns the remaining tokens.
  TokenSpan read_accumulators(TokenSpan tokens, Instruction& instruction) {
    if (tokens.empty() || tokens.front() != "{") return tokens;
    const auto end = std::ranges::find(tokens, "}");
    for (const std::string_view token : TokenSpan(tokens.begin() + 1, end)) {
      if (token != ",") instruction.accumulators.push_back(symbols_.resolve(token));
    }
    return {end, tokens.end()};
  }

  /// Flattens the operand list. In an address such as [%rd1+8], the register becomes an operand and
  /// the constant becomes the instruction's offset.
  void read_operands(TokenSpan tokens, Instruction& instruction) {
    bool in_address = false;
    for (auto token = tokens.begin(); token != tokens.end(); ++token) {
      const auto signed_number = [&] {
        return *token == "-" ? -parse_number(*++token) : parse_number(*token);
      };
      if (*token == "[" || *token == "]") {
        in_address = *token == "[";
      } else if (*token == "+" && in_address) {
        ++token;
        instruction.offset = static_cast<std::int64_t>(signed_number());
      } else if (*token == "|") {
        instruction.second_result = symbols_.resolve(*++token);
      } else if (*token != "," && *token != "{" && *token != "}") {
        if (instruction.operand_count == Instruction::kMaxOperands) refuse_opcode();
        instruction.operands[instruction.operand_count++] =
            *token == "-" ? symbols_.constant(signed_number()) : symbols_.resolve(*token);
      }
    }
  }

  /// Asks each family of opcodes in turn. The family that knows the opcode must also account for
  /// every modifier and operand, or else the instruction is rejected.
  void set_handler(Opcode& opcode, Instruction& instruction) {
    for (const auto family : {decode_matrix, decode_warpgroup, decode_pipeline, decode_integer,
                              decode_memory, decode_control, decode_floating}) {
      const std::optional<Semantics> semantics = family(opcode, instruction);
      if (!semantics) continue;
      // Only shfl's handler writes the second destination of `d|p`.
      const bool drops_a_result = instruction.second_result != kSink && !opcode.is("shfl");
      if (!opcode.is_fully_consumed() || semantics->operands != instruction.operand_count ||
          drops_a_result) {
        break;
      }
      instruction.run = semantics->run;
      program_.is_asynchronous |= family == decode_warpgroup || family == decode_pipeline;
      return;
    }
    refuse_opcode();
  }

  [[noreturn]] static void refuse_opcode() {
    throw Violation("an instruction that is not emulated");
  }

  /// The detector of races in shared memory tracks cells as small as the kernel's smallest access.
  /// A generic address may point to shared memory, so generic accesses count too.
  void update_shared_cell_size(const Opcode& opcode, const Instruction& instruction) {
    if ((opcode.is("ld") || opcode.is("st")) &&
        (instruction.space == Space::shared || instruction.space == Space::generic)) {
      // Every operand but the address is one element of the vector that is loaded or stored.
      const unsigned size_bytes = instruction.type.width / 8 * (instruction.operand_count - 1);
      program_.shared_cell_bytes = std::min(program_.shared_cell_bytes, size_bytes);
    }
  }

  std::vector<ptx::Statement> statements_;
  Program program_;
  SymbolTable symbols_{program_};
  std::unordered_map<std::string_view, std::int64_t> labels_;
};

}  // namespace

Program decode(const ptx::Module& module, const ptx::Function& function) {
  return Decoder(module, function).decode();
}

}  // namespace twinrank::emulator
