#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "arguments.h"

namespace twinrank::cli {

using Json = nlohmann::ordered_json;

enum class ExitStatus : std::uint8_t {
  fine = 0,
  differs_or_faulty = 1,
  bad_input = 2,
  machine_lacks = 3
};

/// A command's result, for people and for scripts. One of the two is printed.
struct Report {
  std::string text;
  /// Null prints nothing.
  Json json = Json::object();
  ExitStatus status = ExitStatus::fine;
};

struct Command {
  const char* name;
  const char* summary;
  /// What follows the name.
  const char* usage;
  const char* example;
  std::size_t least_operands;
  std::size_t most_operands;
  std::vector<Flag> flags;
  Report (*run)(const Arguments& arguments);
};

Command list_command();
Command generate_command();
Command run_command();
Command compare_command();
Command validate_command();
Command check_command();
Command estimate_command();
Command collective_command();
Command calibrate_command();
Command accuracy_command();

}  // namespace twinrank::cli
