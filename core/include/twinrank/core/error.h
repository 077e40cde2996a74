#pragma once

#include <stdexcept>

namespace twinrank {

/// The base of everything that twinrank throws. Messages give the place, the value and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file, tensor, parameter or flag that cannot be used. The command exits with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A bug in the code that the ranks run: a deadlock, mismatched collectives, or a misused
/// operation. The command exits with status 1.
class Fault : public Error {
 public:
  using Error::Error;
};

/// The machine lacks memory, disk space or an instruction set. The command exits with status 3.
class ResourceError : public Error {
 public:
  using Error::Error;
};

}  // namespace twinrank
