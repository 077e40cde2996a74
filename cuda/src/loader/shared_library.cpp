// Loads NCCL and twinrank's CUDA and MPI plug-ins with dlopen, with errors that say what to do.

#include "loader/shared_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>

#include "twinrank/core/error.h"

namespace twinrank::cuda {
namespace {

std::filesystem::path plugin_folder() {
  if (std::string chosen = environment_variable("TWINRANK_PLUGINS"); !chosen.empty()) {
    return chosen;
  }
  std::error_code unreadable;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", unreadable);
  return program.parent_path().parent_path() / "lib" / "twinrank";
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& path, std::string_view what,
                             std::string_view remedy)
    : path_(path), handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) {
    throw ResourceError(fmt::format("cannot load {} ({}); {}", what, dlerror(), remedy));
  }
}

SharedLibrary SharedLibrary::plugin(std::string_view file_name, std::string_view what,
                                    std::string_view remedy) {
  const std::filesystem::path path = plugin_folder() / file_name;
  if (std::error_code unreadable; !std::filesystem::exists(path, unreadable)) {
    throw ResourceError(fmt::format(
        "there is no plug-in for {0} at {1}; build twinrank where {0} is installed, or set "
        "TWINRANK_PLUGINS to the plug-in's folder",
        what, path.string()));
  }
  return {path, fmt::format("the plug-in for {}", what), remedy};
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) {
    throw ResourceError(
        fmt::format("{} has no function {}; use a newer version of that library", path_, name));
  }
  return address;
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace twinrank::cuda
