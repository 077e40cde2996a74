#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <string>

#include "support/temporary_folder.h"

namespace twinrank::test {

/// A command's exit status, standard output and standard error.
struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

/// Runs shell code, with the programs of this build first on the path.
inline Outcome shell(const std::string& code) {
  const TemporaryFolder streams;
  const std::string line = "PATH='" TWINRANK_PROGRAMS "':$PATH; (" + code + ") >'" +
                           (streams / "out") + "' 2>'" + (streams / "err") + "'";
  const int status = std::system(line.c_str());
  return {WEXITSTATUS(status), contents_of(streams / "out"), contents_of(streams / "err")};
}

}  // namespace twinrank::test
