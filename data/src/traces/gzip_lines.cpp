// Reads and writes the lines of a trace file through zlib, one block at a time, so that the whole
// text is never in memory.

#include "traces/gzip_lines.h"

#include <algorithm>
#include <cerrno>
#include <new>
#include <system_error>

#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

constexpr std::size_t kZlibBufferBytes = std::size_t{1} << 18;
/// zlib's way to ask for a gzip wrapper and the largest window.
constexpr int kGzipWindowBits = MAX_WBITS + 16;
/// zlib's own default for `memLevel`, which deflateInit2 makes its caller spell out.
constexpr int kDefaultMemoryLevel = 8;

Bytef* zlib_bytes(char* text) { return reinterpret_cast<Bytef*>(text); }

[[noreturn]] void refuse_unreadable_trace() {
  internal::refuse("the file cannot be read ({}); check its name and its permissions",
                   std::generic_category().message(errno));
}

[[noreturn]] void refuse_damaged_gzip(std::string_view reason) {
  internal::refuse("the file is damaged ({}); copy it again, or save the trace again", reason);
}

}  // namespace

GzipLineReader::GzipLineReader(const std::filesystem::path& path)
    : file_(path, std::ios::binary), compressed_(kZlibBufferBytes, '\0') {
  constexpr int kFirstByteOfGzip = 0x1f;
  if (!file_) refuse_unreadable_trace();
  const int first_byte = file_.peek();
  if (file_.bad()) refuse_unreadable_trace();
  if (first_byte != kFirstByteOfGzip) {
    internal::refuse(
        "the file is not a trace, as it is not compressed with gzip; give a file that --save-trace "
        "wrote (not --trace), and gzip it again if it was unpacked");
  }
  if (inflateInit2(&stream_, kGzipWindowBits) != Z_OK) throw std::bad_alloc();
}

std::optional<std::string_view> GzipLineReader::next_line() {
  for (;;) {
    const std::size_t end = std::min(text_.find('\n', line_start_), text_.size());
    if (end - line_start_ > kMostLineBytes) {
      internal::refuse("a line is longer than the limit of {}; save the trace again",
                       internal::byte_size(kMostLineBytes));
    }
    const bool has_newline = end < text_.size();
    const bool is_unterminated_last_line = has_ended_ && end > line_start_;
    if (has_newline || is_unterminated_last_line) {
      const std::string_view line = std::string_view(text_).substr(line_start_, end - line_start_);
      line_start_ = std::min(end + 1, text_.size());
      return line;
    }
    if (has_ended_) return std::nullopt;
    // The line is incomplete. Drop the lines that were already returned, and decompress more.
    text_.erase(0, line_start_);
    line_start_ = 0;
    decompress_more();
  }
}

void GzipLineReader::decompress_more() {
  if (stream_.avail_in == 0) {
    file_.read(compressed_.data(), std::ssize(compressed_));
    if (file_.bad()) refuse_unreadable_trace();
    stream_.next_in = zlib_bytes(compressed_.data());
    stream_.avail_in = file_.gcount();
  }
  const std::size_t earlier_bytes = text_.size();
  text_.resize(earlier_bytes + kZlibBufferBytes);
  stream_.next_out = zlib_bytes(text_.data() + earlier_bytes);
  stream_.avail_out = kZlibBufferBytes;
  const int status = inflate(&stream_, Z_NO_FLUSH);
  text_.resize(text_.size() - stream_.avail_out);
  has_ended_ = status == Z_STREAM_END;

  // With room for output, zlib can be stuck only for lack of input.
  if (status == Z_BUF_ERROR) refuse_damaged_gzip("the end is missing");
  if (status != Z_OK && !has_ended_)
    refuse_damaged_gzip(stream_.msg != nullptr ? stream_.msg : zError(status));
  if (has_ended_ && (stream_.avail_in > 0 || file_.peek() != EOF)) {
    refuse_damaged_gzip("other bytes follow its end");
  }
  if (stream_.total_out > kMostUncompressedBytes) {
    internal::refuse("the file unpacks to more than the limit of {}; trace fewer steps or ranks",
                     internal::byte_size(kMostUncompressedBytes));
  }
}

GzipLineWriter::GzipLineWriter(const std::filesystem::path& path)
    : path_(path), replacement_(path), file_(replacement_.path(), std::ios::binary) {
  // A trace is so repetitive that the fastest level already shrinks it many times over.
  if (deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, kGzipWindowBits, kDefaultMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  // gzip's final checksum covers only the text, so `hcrc` adds one for the gzip header. The
  // header's date stays 0, so that equal traces give equal files.
  header_.hcrc = 1;
  deflateSetHeader(&stream_, &header_);
}

void GzipLineWriter::write_line(std::string_view line) {
  if (line.size() > kMostLineBytes ||
      stream_.total_in + text_.size() + line.size() >= kMostUncompressedBytes) {
    internal::refuse(
        "{}: the trace passes the limit of {} for one record or {} in all; trace fewer steps or "
        "ranks",
        path_.string(), internal::byte_size(kMostLineBytes),
        internal::byte_size(kMostUncompressedBytes));
  }
  text_.append(line).push_back('\n');
  if (text_.size() >= kZlibBufferBytes) compress_text(Z_NO_FLUSH);
}

void GzipLineWriter::compress_text(int flush) {
  std::string compressed(kZlibBufferBytes, '\0');
  stream_.next_in = zlib_bytes(text_.data());
  stream_.avail_in = text_.size();
  // deflate may have more output for as long as it fills the whole buffer.
  do {
    stream_.next_out = zlib_bytes(compressed.data());
    stream_.avail_out = compressed.size();
    deflate(&stream_, flush);
    file_.write(compressed.data(), std::ssize(compressed) - stream_.avail_out);
    if (!file_) replacement_.fail(errno);
  } while (stream_.avail_out == 0);
  text_.clear();
}

void GzipLineWriter::commit() {
  compress_text(Z_FINISH);
  file_.close();
  if (!file_) replacement_.fail(errno);
  replacement_.commit();
}

}  // namespace twinrank::data
