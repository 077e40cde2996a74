#include "traces/gzip_lines.h"

#include <algorithm>
#include <cerrno>
#include <new>
#include <system_error>
#include <utility>

#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

constexpr std::size_t kZlibBufferBytes = std::size_t{1} << 18;
/// zlib's way to ask for a gzip wrapper and the largest window.
constexpr int kGzipWindowBits = MAX_WBITS + 16;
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
    : file_(path, std::ios::binary), packed_(kZlibBufferBytes, '\0') {
  constexpr int kFirstByteOfGzip = 0x1f;
  if (!file_) refuse_unreadable_trace();
  const int first_byte = file_.peek();
  if (file_.bad()) refuse_unreadable_trace();
  if (first_byte != kFirstByteOfGzip) {
    internal::refuse(
        "the file is not a trace, as it is not compressed with gzip; give a file that --save-trace "
        "wrote (--trace writes a timeline, which cannot be priced again)");
  }
  if (inflateInit2(&stream_, kGzipWindowBits) != Z_OK) throw std::bad_alloc();
}

std::optional<std::string_view> GzipLineReader::next_line() {
  for (;;) {
    const std::size_t end = std::min(text_.find('\n', position_), text_.size());
    if (end - position_ > kMostLineBytes) {
      internal::refuse("a line is longer than the limit of {}; save the trace again",
                       internal::byte_size(kMostLineBytes));
    }
    if (end < text_.size() || (has_ended_ && end > position_)) {
      const std::string_view line = std::string_view(text_).substr(position_, end - position_);
      position_ = std::min(end + 1, text_.size());
      return line;
    }
    if (has_ended_) return std::nullopt;
    text_.erase(0, std::exchange(position_, 0));
    unpack_more();
  }
}

void GzipLineReader::unpack_more() {
  if (stream_.avail_in == 0) {
    file_.read(packed_.data(), std::ssize(packed_));
    if (file_.bad()) refuse_unreadable_trace();
    stream_.next_in = zlib_bytes(packed_.data());
    stream_.avail_in = file_.gcount();
  }
  const std::size_t kept_bytes = text_.size();
  text_.resize(kept_bytes + kZlibBufferBytes);
  stream_.next_out = zlib_bytes(text_.data() + kept_bytes);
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
  if (stream_.total_out > kMostUnpackedBytes) {
    internal::refuse("the file unpacks to more than the limit of {}; trace fewer steps or ranks",
                     internal::byte_size(kMostUnpackedBytes));
  }
}

GzipLineWriter::GzipLineWriter(const std::filesystem::path& path)
    : path_(path), replacement_(path), file_(replacement_.path(), std::ios::binary) {
  // A trace is so repetitive that the fastest level already shrinks it many times over.
  if (deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, kGzipWindowBits, kDefaultMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  // The header gets a checksum too. It has no date, so equal traces give equal files.
  header_.hcrc = 1;
  deflateSetHeader(&stream_, &header_);
}

void GzipLineWriter::write_line(std::string_view line) {
  if (line.size() > kMostLineBytes ||
      stream_.total_in + text_.size() + line.size() >= kMostUnpackedBytes) {
    internal::refuse(
        "{}: the trace passes the limit of {} for one record or {} in all; trace fewer steps or "
        "ranks",
        path_.string(), internal::byte_size(kMostLineBytes),
        internal::byte_size(kMostUnpackedBytes));
  }
  text_.append(line).push_back('\n');
  if (text_.size() >= kZlibBufferBytes) pack(Z_NO_FLUSH);
}

void GzipLineWriter::pack(int flush) {
  std::string packed(kZlibBufferBytes, '\0');
  stream_.next_in = zlib_bytes(text_.data());
  stream_.avail_in = text_.size();
  do {
    stream_.next_out = zlib_bytes(packed.data());
    stream_.avail_out = packed.size();
    deflate(&stream_, flush);
    file_.write(packed.data(), std::ssize(packed) - stream_.avail_out);
    if (!file_) replacement_.fail(errno);
  } while (stream_.avail_out == 0);
  text_.clear();
}

void GzipLineWriter::commit() {
  pack(Z_FINISH);
  file_.close();
  if (!file_) replacement_.fail(errno);
  replacement_.commit();
}

}  // namespace twinrank::data
