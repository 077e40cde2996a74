#pragma once

#include <vector>

#include "arguments.h"
#include "progress_line.h"
#include "report.h"

namespace twinrank::apps {

struct Command {
  const char* name;
  const char* summary;
  /// What follows the name.
  const char* usage;
  const char* example;
  Operands operands;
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
Command plan_command();
Command sweep_command();
Command collective_command();
Command calibrate_command();
Command accuracy_command();

}  // namespace twinrank::apps
