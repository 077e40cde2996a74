// Reads a text file of bounded size, for the cluster, model, timing and routing parsers.

#include <cerrno>
#include <fstream>
#include <system_error>

#include "twinrank/core/internal/format.h"
#include "twinrank/data/text_file.h"

namespace twinrank::data {
namespace {

[[noreturn]] void refuse_unreadable() {
  internal::refuse("cannot read the file ({}); check the path",
                   std::generic_category().message(errno));
}

[[noreturn]] void refuse_length(std::string_view length, std::size_t max_bytes) {
  internal::refuse(
      "the file has {}, and the limit for such a file is {}; check the path, or shorten the file",
      length, internal::byte_size(static_cast<double>(max_bytes)));
}

/// A pipe or a device has no size and may have no end, so the limit is checked after each block.
std::string read_blocks(std::istream& file, std::size_t max_bytes) {
  std::string text;
  std::string buffer(std::size_t{64} << 10, '\0');
  while (file.read(buffer.data(), std::ssize(buffer)).gcount() > 0) {
    const std::string_view block(buffer.data(), file.gcount());
    if (block.find('\0') != std::string_view::npos)
      internal::refuse("the file is UTF-16 or binary, not plain text; save it as UTF-8");
    if (text.size() + block.size() > max_bytes) refuse_length("too many bytes", max_bytes);
    text += block;
  }
  if (file.bad()) refuse_unreadable();
  return text;
}

std::string read_bytes(const std::filesystem::path& path, std::size_t max_bytes) {
  std::error_code size_error;
  const std::uintmax_t size_bytes = std::filesystem::file_size(path, size_error);
  if (!size_error && size_bytes > max_bytes)
    refuse_length(internal::byte_size(static_cast<double>(size_bytes)), max_bytes);
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse_unreadable();
  return read_blocks(file, max_bytes);
}

/// Turns CRLF and lone CR into LF, in place.
void unify_line_ends(std::string& text) {
  std::size_t length = 0;
  bool follows_cr = false;
  for (const char character : text) {
    const bool ends_crlf = follows_cr && character == '\n';
    if (!ends_crlf) text[length++] = character == '\r' ? '\n' : character;
    follows_cr = character == '\r';
  }
  text.resize(length);
}

}  // namespace

std::string read_text(const std::filesystem::path& path, std::size_t most_bytes) {
  std::string text =
      internal::with_error_context(path.string(), [&] { return read_bytes(path, most_bytes); });
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  unify_line_ends(text);
  return text;
}

}  // namespace twinrank::data
