#include <algorithm>
#include <csignal>
#include <cstdio>
#include <new>

#include "command.h"
#include "common_flags.h"
#include "twinrank/data/internal/unfinished_file.h"

namespace twinrank::apps {
namespace {

using internal::in_quotes;
using internal::refuse;

std::vector<Command> all_commands() {
  std::vector<Command> commands = {list_command(),       generate_command(),  run_command(),
                                   compare_command(),    validate_command(),  check_command(),
                                   estimate_command(),   plan_command(),      sweep_command(),
                                   collective_command(), calibrate_command(), accuracy_command()};
  for (Command& command : commands) {
    command.flags.push_back({"json", nullptr, "print one JSON object instead of text"});
    command.flags.push_back({"help,h", nullptr, "show this help"});
  }
  return commands;
}

Report help_report(const std::string& text) { return {text, {{"help", text}}}; }

Report overview(std::span<const Command> commands) {
  std::string text =
      "Runs distributed GPU algorithms on simulated ranks or GPUs, checks their bits, and predicts "
      "their time.\n\n"
      "Usage: twinrank COMMAND [OPTIONS]\n\nCommands:\n";
  for (const Command& command : commands) {
    text += fmt::format("  {:12}{}\n", command.name, command.summary);
  }
  return help_report(
      text +
      "\n`twinrank COMMAND --help` shows a command's options and an example.\n"
      "`twinrank-import`, from the Python package, makes a fixture of your own tensors.\n"
      "Exit status: 0 fine; 1 results differ, or the algorithm has a fault; 2 bad input;\n"
      "3 the machine lacks something.\n");
}

Report execute(const Command& command, const std::vector<std::string>& words) {
  const Arguments arguments(command.flags, command.operands, words);
  const std::string usage = fmt::format("twinrank {} {}", command.name, command.usage);
  if (arguments.has("help")) {
    return help_report(fmt::format("{}.\n\nUsage: {}\n\n{}\nExample:\n  twinrank {} {}\n",
                                   command.summary, usage, flag_help(command.flags), command.name,
                                   command.example));
  }
  const std::vector<std::string>& operands = arguments.operands();
  if (operands.size() < command.operands.least) refuse("an argument is missing; use `{}`", usage);
  if (operands.size() > command.operands.most) {
    refuse("unexpected argument {}; use `{}`", in_quotes(operands[command.operands.most]), usage);
  }
  data::check_file_uses(arguments.files());
  // A run on GPUs may have several processes, of which only the first writes files, so
  // `backend_from` makes this check once it knows which process this is.
  if (arguments.text("backend") != "cuda") require_writable_outputs(arguments);
  return command.run(arguments);
}

Report dispatch(std::vector<std::string> words) {
  const std::vector<Command> commands = all_commands();
  if (!words.empty() && words.front() == "--json") std::ranges::rotate(words, words.begin() + 1);
  if (words.empty() || words.front() == "--json") {
    refuse("a command is missing; `twinrank --help` lists them");
  }
  if (words.front() == "help" && words.size() > 1 && !words[1].starts_with('-')) {
    words = {words[1], "--help"};
  }

  const std::string& name = words.front();
  if (name == "help" || name == "--help" || name == "-h") return overview(commands);
  if (name == "--version") return {internal::producer() + "\n", {{"version", internal::version()}}};
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command == commands.end()) {
    refuse("unknown command {}; {}", in_quotes(name),
           internal::suggest(name, internal::names_of(commands)));
  }
  return execute(*command, {words.begin() + 1, words.end()});
}

Report failure(ExitStatus status, const char* message) {
  fmt::print(stderr, "twinrank: {}\n", message);
  return {"", {{"error", message}, {"exit_status", static_cast<int>(status)}}, status};
}

Report report_for(const std::vector<std::string>& words) {
  try {
    return dispatch(words);
  } catch (const InputError& error) {
    return failure(ExitStatus::bad_input, error.what());
  } catch (const ResourceError& error) {
    return failure(ExitStatus::missing_resource, error.what());
  } catch (const std::bad_alloc&) {
    return failure(ExitStatus::missing_resource,
                   "out of memory; use smaller sizes or fewer ranks. In place of a run, `twinrank "
                   "estimate` holds no values");
  } catch (const std::exception& error) {
    return failure(ExitStatus::differs_or_faulty, error.what());
  }
}

ExitStatus run_and_print(const std::vector<std::string>& words) {
  const Report report = report_for(words);
  const std::string output = std::ranges::count(words, "--json") > 0 && !report.json.is_null()
                                 ? internal::json_text(report.json, 2) + "\n"
                                 : report.text;
  if (std::fwrite(output.data(), 1, output.size(), stdout) != output.size() ||
      std::fflush(stdout) != 0) {
    return failure(ExitStatus::missing_resource,
                   "cannot write to standard output; is the disk full?")
        .status;
  }
  return report.status;
}

extern "C" void clean_up_and_die(int signal_number) {
  data::remove_unfinished_file();
  std::signal(signal_number, SIG_DFL);
  std::raise(signal_number);
}

void leave_no_temporary_file() {
  // A write past `ulimit -f` then fails like any other.
  std::signal(SIGXFSZ, SIG_IGN);
  for (const int signal_number : {SIGINT, SIGTERM, SIGHUP}) {
    // One that is ignored, as under nohup, stays so.
    if (std::signal(signal_number, SIG_IGN) != SIG_IGN)
      std::signal(signal_number, clean_up_and_die);
  }
}

}  // namespace
}  // namespace twinrank::apps

int main(int argc, char** argv) try {
  twinrank::apps::leave_no_temporary_file();
  return static_cast<int>(twinrank::apps::run_and_print({argv + 1, argv + argc}));
} catch (...) {
  // Even the report of an error could not be written.
  return static_cast<int>(twinrank::apps::ExitStatus::missing_resource);
}
