#pragma once

// Splits PTX into functions, statements and tokens, without interpreting them. Every string_view
// points into the original text.

#include <string>
#include <string_view>
#include <vector>

namespace twinrank::ptx {

using Tokens = std::vector<std::string_view>;

/// An instruction, a directive, a label, or a brace that opens or closes a scope.
struct Statement {
  bool is_label() const { return tokens.size() == 2 && tokens[1] == ":"; }
  bool is_directive() const { return tokens.front().starts_with('.'); }
  bool opens_scope() const { return tokens.front() == "{"; }
  bool closes_scope() const { return tokens.front() == "}"; }
  bool is_instruction() const {
    return !is_label() && !is_directive() && !opens_scope() && !closes_scope();
  }

  /// The index of an instruction's opcode among its tokens, after any guard such as `@!p`.
  std::size_t opcode_index() const;

  /// The closing semicolon is not included.
  Tokens tokens;
  std::string_view text;
};

struct Function {
  std::string_view name;
  /// Everything before the body, including the parameters and the launch bounds.
  Tokens header;
  std::string_view body;
};

/// One translation unit's PTX. `variables` are the declarations outside any function.
struct Module {
  std::vector<Statement> variables;
  std::vector<Function> functions;
};

/// Both functions throw std::runtime_error for truncated text.
Module parse_module(std::string_view text);
std::vector<Statement> parse_body(std::string_view body);

/// Splits "ld.global.f32" into "ld", "global" and "f32".
Tokens opcode_parts(std::string_view opcode);

/// Demangles a function's name, and drops its parameter list.
std::string readable_name(std::string_view mangled);

/// Collapses all white space to single spaces, for an error message.
std::string one_line(std::string_view text);

}  // namespace twinrank::ptx
