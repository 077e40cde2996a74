// The entry point of `twinrank`: picks the command, checks its arguments and files, prints its
// report, and turns exceptions into exit statuses.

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

/// In the order in which the help lists them. Every command takes --json and --help.
std::vector<Command> all_commands() {
  std::vector<Command> commands = {list_command(),       generate_command(),  run_command(),
                                   compare_command(),    validate_command(),  check_command(),
                                   estimate_command(),   plan_command(),      sweep_command(),
                                   collective_command(), calibrate_command(), accuracy_command()};
  for (Command& command : commands) {
    command.flags.push_back({"json", kNoValue, "print one JSON object instead of text"});
    command.flags.push_back({"help,h", kNoValue, "show this help"});
  }
  return commands;
}

Report help_report(const std::string& text) { return {text, {{"help", text}}}; }

Report main_help(std::span<const Command> commands) {
  std::string text =
      "Runs distributed GPU algorithms, such as ring attention, MoE dispatch and all-reduce, on\n"
      "simulated ranks or on GPUs. Checks their outputs bit for bit, and predicts their time and\n"
      "memory on a cluster.\n\n"
      "Usage: twinrank COMMAND [OPTIONS]\n\nCommands:\n";
  for (const Command& command : commands) {
    text += fmt::format("  {:12}{}\n", command.name, command.summary);
  }
  return help_report(
      text +
      "\n`twinrank COMMAND --help` shows a command's options and an example.\n"
      "`twinrank-import`, from the Python package, makes a fixture from your own tensors.\n"
      "A fixture is an HDF5 file with every rank's inputs, and optionally outputs.\n"
      "Exit status: 0 success; 1 results differ, the algorithm has a fault, or a fit fails;\n"
      "2 bad input; 3 the machine lacks a resource, such as memory or a GPU.\n");
}

std::string usage_of(const Command& command) {
  return fmt::format("twinrank {} {}", command.name, command.usage);
}

Report command_help(const Command& command) {
  const std::string details =
      command.details == nullptr ? "" : fmt::format("{}\n\n", command.details);
  return help_report(fmt::format("{}.\n\nUsage: {}\n\n{}{}\nExample:\n  twinrank {} {}\n",
                                 command.summary, usage_of(command), details,
                                 flag_help(command.flags), command.name, command.example));
}

/// Checks the operands and the named files before the command starts, so that a mistake costs no
/// long run.
Report execute(const Command& command, const std::vector<std::string>& words) {
  const Arguments arguments(command.flags, command.operands, words);
  if (arguments.has("help")) return command_help(command);
  const std::string usage = usage_of(command);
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

/// Runs the command that the first word names, or answers --help or --version.
Report dispatch(std::vector<std::string> words) {
  const std::vector<Command> commands = all_commands();
  // `twinrank --json COMMAND` means `twinrank COMMAND --json`.
  if (!words.empty() && words.front() == "--json") std::ranges::rotate(words, words.begin() + 1);
  if (words.empty() || words.front() == "--json") {
    refuse("a command is missing; `twinrank --help` lists the commands");
  }
  // `twinrank help COMMAND` means `twinrank COMMAND --help`.
  if (words.front() == "help" && words.size() > 1 && !words[1].starts_with('-')) {
    words = {words[1], "--help"};
  }

  const std::string& name = words.front();
  if (name == "help" || name == "--help" || name == "-h") return main_help(commands);
  if (name == "--version") return {internal::producer() + "\n", {{"version", internal::version()}}};
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command == commands.end()) {
    refuse("unknown command {}; {}", in_quotes(name),
           internal::suggest(name, internal::names_of(commands)));
  }
  return execute(*command, {words.begin() + 1, words.end()});
}

/// Prints the message on standard error. With --json, standard output gets the message too.
Report failure(ExitStatus status, const char* message) {
  fmt::print(stderr, "twinrank: {}\n", message);
  return {.json = {{"error", message}, {"exit_status", static_cast<int>(status)}},
          .status = status};
}

Report dispatch_catching_errors(const std::vector<std::string>& words) {
  try {
    return dispatch(words);
  } catch (const InputError& error) {
    return failure(ExitStatus::bad_input, error.what());
  } catch (const ResourceError& error) {
    return failure(ExitStatus::missing_resource, error.what());
  } catch (const std::bad_alloc&) {
    return failure(
        ExitStatus::missing_resource,
        "out of memory; use smaller sizes, fewer ranks, or smaller groups with a larger dp");
  } catch (const std::exception& error) {
    // This is usually a Fault: a deadlock or a mismatch in the algorithm.
    return failure(ExitStatus::differs_or_faulty, error.what());
  }
}

ExitStatus run_and_print(const std::vector<std::string>& words) {
  const Report report = dispatch_catching_errors(words);
  // The words are searched directly, so that --json also works when parsing has failed.
  const bool wants_json = std::ranges::count(words, "--json") > 0;
  const std::string output = wants_json && !report.json.is_null()
                                 ? internal::json_text(report.json, /*indent=*/2) + "\n"
                                 : report.text;
  if (std::fwrite(output.data(), 1, output.size(), stdout) != output.size() ||
      std::fflush(stdout) != 0) {
    return failure(ExitStatus::missing_resource,
                   "cannot write to standard output; is the disk full?")
        .status;
  }
  return report.status;
}

/// Raises the signal again with its default action, so that the shell sees the usual exit status.
extern "C" void remove_temporary_file_and_exit(int signal_number) {
  data::remove_unfinished_file();
  std::signal(signal_number, SIG_DFL);
  std::raise(signal_number);
}

void install_signal_handlers() {
  // A write past `ulimit -f` then returns an error, instead of killing the process mid-write.
  std::signal(SIGXFSZ, SIG_IGN);
  for (const int signal_number : {SIGINT, SIGTERM, SIGHUP}) {
    // A signal that is already ignored, as SIGHUP is under nohup, stays ignored.
    if (std::signal(signal_number, SIG_IGN) != SIG_IGN)
      std::signal(signal_number, remove_temporary_file_and_exit);
  }
}

}  // namespace
}  // namespace twinrank::apps

int main(int argc, char** argv) try {
  twinrank::apps::install_signal_handlers();
  return static_cast<int>(twinrank::apps::run_and_print({argv + 1, argv + argc}));
} catch (...) {
  // This is reached only if printing an error has itself failed.
  return static_cast<int>(twinrank::apps::ExitStatus::missing_resource);
}
