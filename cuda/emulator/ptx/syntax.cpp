// A lexer and a parser that split PTX text into functions, statements and tokens, for the emulator
// and for twinrank-audit-ptx.

#include "ptx/syntax.h"

#include <cxxabi.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <memory>
#include <stdexcept>

namespace twinrank::ptx {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

bool is_space(char c) { return c == ' ' || c == '\t' || c == '\n' || c == '\r'; }

bool is_in_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$' || c == '%' ||
         c == '.';
}

class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) {}

  bool at_end() {
    skip_blanks();
    return rest_.empty();
  }

  /// Returns the next token: a word, a quoted string, or one character of punctuation. A word may
  /// contain dots and "::", so a whole opcode such as ld.global.L2::128B.f32 is one token.
  std::string_view next() {
    if (at_end()) throw std::runtime_error("the PTX ends in the middle of a statement");
    std::size_t length = 0;
    while (length < rest_.size()) {
      if (is_in_word(rest_[length])) {
        ++length;
      } else if (length > 0 && rest_.substr(length).starts_with("::")) {
        length += 2;
      } else {
        break;
      }
    }
    if (rest_.front() == '"') length = rest_.find('"', 1) + 1;
    return take(std::max<std::size_t>(length, 1));
  }

  void skip_line() { take(rest_.find('\n')); }

  /// Returns the text up to the brace that matches the opening brace just read.
  std::string_view braced() {
    for (std::size_t at = 0, depth = 1; at < rest_.size(); ++at) {
      if (rest_[at] == '{') ++depth;
      if (rest_[at] == '}' && --depth == 0) return take(at + 1).substr(0, at);
    }
    throw std::runtime_error("the PTX ends in the middle of a function");
  }

 private:
  std::string_view take(std::size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_blanks() {
    while (!rest_.empty()) {
      if (is_space(rest_.front())) {
        rest_.remove_prefix(1);
      } else if (rest_.starts_with("//")) {
        skip_line();
      } else {
        return;
      }
    }
  }

  std::string_view rest_;
};

/// These directives end at the end of the line, with no semicolon.
bool is_line_directive(std::string_view token) {
  return token == ".version" || token == ".target" || token == ".address_size" || token == ".loc" ||
         token == ".file";
}

bool declares_function(const Tokens& tokens) {
  return std::ranges::count(tokens, ".entry") + std::ranges::count(tokens, ".func") > 0;
}

/// A function's name is the first word outside all parentheses that is not a directive.
std::string_view name_in(const Tokens& header) {
  int depth = 0;
  for (const std::string_view token : header) {
    if (token == "(" || token == ")") {
      depth += token == "(" ? 1 : -1;
    } else if (depth == 0 && !token.starts_with('.')) {
      return token;
    }
  }
  throw std::runtime_error("a function in the PTX has no name");
}

Statement statement_of(Tokens tokens) {
  const std::string_view text(tokens.front().begin(), tokens.back().end());
  return {std::move(tokens), text};
}

}  // namespace

std::size_t Statement::opcode_index() const {
  if (tokens.front() != "@") return 0;
  return tokens.at(1) == "!" ? 3 : 2;
}

Module parse_module(std::string_view text) {
  Module module;
  Tokens tokens;
  for (Lexer lexer(text); !lexer.at_end();) {
    const std::string_view token = lexer.next();
    // Tokens collect until a function's body opens or a semicolon ends the statement. A function
    // that is only declared, with no body, is dropped.
    if (tokens.empty() && is_line_directive(token)) {
      lexer.skip_line();
    } else if (token == "{" && declares_function(tokens)) {
      module.functions.push_back({name_in(tokens), tokens, lexer.braced()});
      tokens.clear();
    } else if (token != ";") {
      tokens.push_back(token);
    } else if (!tokens.empty()) {
      if (!declares_function(tokens)) module.variables.push_back(statement_of(tokens));
      tokens.clear();
    }
  }
  return module;
}

std::vector<Statement> parse_body(std::string_view body) {
  std::vector<Statement> statements;
  for (Lexer lexer(body); !lexer.at_end();) {
    Statement statement{{lexer.next()}};
    if (is_line_directive(statement.tokens.front())) lexer.skip_line();
    if (is_line_directive(statement.tokens.front()) || statement.tokens.front() == ";") continue;
    // A brace or a label is a whole statement, with no semicolon.
    while (!statement.opens_scope() && !statement.closes_scope() && !statement.is_label()) {
      const std::string_view token = lexer.next();
      if (token == ";") break;
      statement.tokens.push_back(token);
    }
    statements.push_back(statement_of(std::move(statement.tokens)));
  }
  return statements;
}

Tokens opcode_parts(std::string_view opcode) {
  Tokens parts;
  for (std::size_t dot = opcode.find('.'); dot != kNone; dot = opcode.find('.')) {
    parts.push_back(opcode.substr(0, dot));
    opcode.remove_prefix(dot + 1);
  }
  parts.push_back(opcode);
  return parts;
}

std::string readable_name(std::string_view mangled) {
  const std::string name(mangled);
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  const std::string text = demangled ? demangled.get() : name;
  // The parameter list starts at the parenthesis that matches the last one. An earlier parenthesis
  // may be part of the name, as in "(anonymous namespace)".
  std::size_t end = text.size();
  for (int depth = 0; text.ends_with(')') && end > 0;) {
    const char c = text[--end];
    if (c == ')') ++depth;
    if (c == '(' && --depth == 0) break;
  }
  const std::size_t start = text.starts_with("void ") ? 5 : 0;
  return text.substr(start, end - start);
}

std::string one_line(std::string_view text) {
  std::string line;
  for (const char c : text) {
    if (!is_space(c)) {
      line += c;
    } else if (!line.ends_with(' ')) {
      line += ' ';
    }
  }
  return line;
}

}  // namespace twinrank::ptx
