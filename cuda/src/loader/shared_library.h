#pragma once

#include <string>
#include <string_view>

namespace twinrank::cuda {

/// A library that is loaded on demand. It is never unloaded, since CUDA, NCCL and MPI all leave
/// threads and exit handlers behind.
class SharedLibrary {
 public:
  /// Throws ResourceError, which names `what` it is and ends with the remedy.
  SharedLibrary(const std::string& path, std::string_view what, std::string_view remedy);

  /// One of ours, from $TWINRANK_PLUGINS or else lib/twinrank beside the program's own folder.
  static SharedLibrary plugin(std::string_view file_name, std::string_view what,
                              std::string_view remedy);

  /// Throws ResourceError.
  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  std::string path_;
  void* handle_;
};

/// Empty if it is not set.
std::string environment_variable(const char* name);

}  // namespace twinrank::cuda

/// The function of that name in a SharedLibrary, with the type that its header declares.
#define TWINRANK_FUNCTION_IN(library, name) (library).function<decltype(name)>(#name)
