#pragma once

#include <fmt/format.h>

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace twinrank::simulate::emit {

/// A framework's arguments, and the comments that go before them.
class CommandLine {
 public:
  /// A line with the name and its values, each quoted for the shell if it needs it.
  template <typename... Values>
  void add(std::string_view name, const Values&... values) {
    add_list(name, std::vector<std::string>{fmt::to_string(values)...});
  }
  void add_list(std::string_view name, std::span<const std::string> values);
  void add_if(bool is_wanted, std::string_view name);

  // Each of these three adds a comment line, and ends it with a full stop, so no comment ends in a
  // backslash. A user's text must go through `internal::in_quotes`, which escapes line breaks.

  template <typename... Args>
  void remark(fmt::format_string<Args...> sentence, Args&&... args) {
    remarks_ += fmt::format("# {}.\n", fmt::format(sentence, std::forward<Args>(args)...));
  }
  /// A part of the plan that the framework lacks or refuses, and what the arguments do instead.
  template <typename... Args>
  void cannot_express(fmt::format_string<Args...> what, Args&&... args) {
    gaps_ += fmt::format("# Cannot express {}.\n", fmt::format(what, std::forward<Args>(args)...));
  }
  template <typename... Args>
  void ask_for(fmt::format_string<Args...> what, Args&&... args) {
    requests_ += fmt::format("# Supply {}.\n", fmt::format(what, std::forward<Args>(args)...));
  }

  std::string text() const;

 private:
  std::string remarks_;
  std::string gaps_;
  std::string requests_;
  std::vector<std::string> lines_;
};

}  // namespace twinrank::simulate::emit
