#include "twinrank/data/text_file.h"

#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

#include "replacement_file.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::data {

std::string read_text(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  const int error_number = file ? EISDIR : errno;
  if (std::error_code ignored; !file || std::filesystem::is_directory(path, ignored)) {
    internal::refuse("{}: cannot read it ({}); check the path", path.string(),
                     std::generic_category().message(error_number));
  }
  std::ostringstream buffer;
  buffer << file.rdbuf();
  std::string text = std::move(buffer).str();
  if (text.find('\0') != std::string::npos) {
    internal::refuse("{}: it is UTF-16 or binary, not plain text; save it as UTF-8", path.string());
  }
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

void write_text(const std::filesystem::path& path, std::string_view text) {
  ReplacementFile replacement(path);
  std::ofstream file(replacement.path(), std::ios::binary);
  file << text;
  file.close();
  if (!file) replacement.fail(errno);
  replacement.commit();
}

}  // namespace twinrank::data
