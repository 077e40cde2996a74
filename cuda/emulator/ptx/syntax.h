#pragma once

// Cuts PTX into statements and tokens, and gives them no meaning. All views point into the text.

#include <string>
#include <string_view>
#include <vector>

namespace twinrank::ptx {

using Tokens = std::vector<std::string_view>;

struct Statement {
  bool is_label() const { return tokens.size() == 2 && tokens[1] == ":"; }
  bool is_directive() const { return tokens.front().starts_with('.'); }
  bool opens_scope() const { return tokens.front() == "{"; }
  bool closes_scope() const { return tokens.front() == "}"; }
  bool is_instruction() const {
    return !is_label() && !is_directive() && !opens_scope() && !closes_scope();
  }

  /// Where an instruction's opcode is, after any guard such as `@!p`.
  std::size_t opcode_index() const;

  /// Without the closing semicolon.
  Tokens tokens;
  std::string_view text;
};

struct Function {
  std::string_view name;
  /// From the first directive to the body: parameters and launch bounds.
  Tokens header;
  std::string_view body;
};

struct Module {
  std::vector<Statement> variables;
  std::vector<Function> functions;
};

/// Both throw std::runtime_error for text that is cut short.
Module parse_module(std::string_view text);
std::vector<Statement> parse_body(std::string_view body);

/// "ld", "global" and "f32", of "ld.global.f32".
Tokens opcode_parts(std::string_view opcode);

/// The C++ name of a function, without its parameters.
std::string readable_name(std::string_view mangled);

/// With single spaces, for a message.
std::string one_line(std::string_view text);

}  // namespace twinrank::ptx
