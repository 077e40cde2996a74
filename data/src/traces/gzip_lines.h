#pragma once

// Lines of text in a gzip file. gzip's checksums cover every byte, so they also detect damage.

#include <zlib.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

#include "files/replacement_file.h"

namespace twinrank::data {

/// Limits on the text before compression. Writing enforces them too, so that whatever is written
/// can be read.
constexpr std::int64_t kMostLineBytes = std::int64_t{16} << 20;
constexpr std::int64_t kMostUncompressedBytes = std::int64_t{4} << 30;

/// Decompresses a file one line at a time. It throws InputError for a file that is unreadable,
/// damaged or past a limit, and the caller adds the file's name to the message.
class GzipLineReader {
 public:
  explicit GzipLineReader(const std::filesystem::path& path);
  ~GzipLineReader() { inflateEnd(&stream_); }
  GzipLineReader(const GzipLineReader&) = delete;
  GzipLineReader& operator=(const GzipLineReader&) = delete;

  /// The next line, which is valid until the next call. Gives nothing after the last line, once the
  /// checksum has been verified.
  std::optional<std::string_view> next_line();

 private:
  /// Appends the next block of decompressed text to `text_`.
  void decompress_more();

  std::ifstream file_;
  z_stream stream_{};
  /// The block of the file that zlib is reading.
  std::string compressed_;
  std::string text_;
  /// Where the next line starts in `text_`.
  std::size_t line_start_ = 0;
  /// Whether zlib has reached the end of the file, so that `text_` holds all the remaining lines.
  bool has_ended_ = false;
};

/// Compresses lines into a temporary file, which `commit` renames to `path`.
class GzipLineWriter {
 public:
  explicit GzipLineWriter(const std::filesystem::path& path);
  ~GzipLineWriter() { deflateEnd(&stream_); }
  GzipLineWriter(const GzipLineWriter&) = delete;
  GzipLineWriter& operator=(const GzipLineWriter&) = delete;

  void write_line(std::string_view line);
  /// Until this is called, the destination is unchanged.
  void commit();

 private:
  /// Compresses and writes the lines in `text_`. `flush` is zlib's Z_NO_FLUSH or Z_FINISH.
  void compress_text(int flush);

  std::filesystem::path path_;
  ReplacementFile replacement_;
  std::ofstream file_;
  z_stream stream_{};
  gz_header header_{};
  /// The lines that have not been compressed yet.
  std::string text_;
};

}  // namespace twinrank::data
