#pragma once

#include <string>
#include <string_view>

namespace twinrank::cuda {

/// A library loaded with dlopen. The library is never unloaded, because CUDA, NCCL and MPI all
/// leave threads and exit handlers behind.
class SharedLibrary {
 public:
  /// On failure, throws a ResourceError that calls the library `what` and ends with `remedy`.
  SharedLibrary(const std::string& path, std::string_view what, std::string_view remedy);

  /// Loads a twinrank plug-in from $TWINRANK_PLUGINS, or else from ../lib/twinrank relative to the
  /// program's folder.
  static SharedLibrary plugin(std::string_view file_name, std::string_view what,
                              std::string_view remedy);

  /// Throws ResourceError if the library has no such symbol.
  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  std::string path_;
  void* handle_;
};

/// Returns an empty string if the variable is not set.
std::string environment_variable(const char* name);

}  // namespace twinrank::cuda

/// Looks up the function `name` in a SharedLibrary, with the type that the function's header
/// declares.
#define TWINRANK_FUNCTION_IN(library, name) (library).function<decltype(name)>(#name)
