#pragma once

// The subcommands of `twinrank`. Each is defined in the file of its name, and main.cpp lists them.

#include <vector>

#include "arguments.h"
#include "progress_line.h"
#include "report.h"

namespace twinrank::apps {

struct Command {
  const char* name;
  /// One line for `twinrank --help`.
  const char* summary;
  /// The synopsis, without "twinrank NAME".
  const char* usage;
  /// An optional paragraph for the command's own help.
  const char* details = nullptr;
  /// Example arguments, without "twinrank NAME". A test runs every example.
  const char* example;
  Operands operands;
  std::vector<Flag> flags;
  /// Does the work, after main.cpp has checked the number of operands and the named files.
  Report (*run)(const Arguments& arguments);
};

Command list_command();
Command generate_command();
Command run_command();
Command compare_command();
Command validate_command();
Command check_command();
Command estimate_command();
Command plan_command();
Command sweep_command();
Command collective_command();
Command calibrate_command();
Command accuracy_command();

}  // namespace twinrank::apps
