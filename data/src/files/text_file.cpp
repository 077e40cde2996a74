// Writes a text file atomically. text_reader.cpp has the header's other function, `read_text`.

#include "twinrank/data/text_file.h"

#include <cerrno>
#include <fstream>

#include "files/replacement_file.h"

namespace twinrank::data {

void write_text(const std::filesystem::path& path, std::string_view text) {
  ReplacementFile replacement(path);
  std::ofstream file(replacement.path(), std::ios::binary);
  file << text;
  file.close();
  if (!file) replacement.fail(errno);
  replacement.commit();
}

}  // namespace twinrank::data
