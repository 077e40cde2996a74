// Extracts the PTX from nvcc's fat binaries. A fat binary is a header and then a list of entries,
// each of which holds machine code or PTX for one architecture.

#include "ptx/fat_binary.h"

#include <cstdint>
#include <cstring>
#include <stdexcept>

namespace twinrank::ptx {
namespace {

/// The magic number, version 1, and a header of 16 bytes.
constexpr std::string_view kSignature{"\x50\xed\x55\xba\x01\x00\x10\x00", 8};
constexpr std::size_t kHeaderBytes = 16;

// The byte offsets of the fields in an entry's own header.
constexpr std::size_t kKindField = 0;
constexpr std::size_t kHeaderSizeField = 4;
constexpr std::size_t kPayloadSizeField = 8;
/// This field is 0 unless the payload is compressed.
constexpr std::size_t kCompressionField = 16;
constexpr std::size_t kArchitectureField = 28;

/// The kind of an entry that holds PTX.
constexpr std::uint16_t kPtxKind = 1;

template <typename T>
T field_at(std::string_view bytes, std::size_t offset) {
  if (offset + sizeof(T) > bytes.size()) throw std::runtime_error("a fat binary is truncated");
  T value{};
  std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

/// The size of a whole fat binary. The header gives the entries' total size, after the signature.
std::size_t size_of(std::string_view fat_binary) {
  return kHeaderBytes + field_at<std::uint64_t>(fat_binary, kSignature.size());
}

/// Appends the fat binary's PTX entries to `images`, and skips its machine code.
void add_images(std::string_view fat_binary, std::vector<Image>& images) {
  const std::size_t earlier_images = images.size();
  for (std::size_t at = kHeaderBytes; at < fat_binary.size();) {
    const std::string_view entry = fat_binary.substr(at);
    const auto header_bytes = field_at<std::uint32_t>(entry, kHeaderSizeField);
    const auto payload_bytes = field_at<std::uint64_t>(entry, kPayloadSizeField);
    if (header_bytes == 0) throw std::runtime_error("a fat binary has an entry with no header");
    at += header_bytes + payload_bytes;
    if (field_at<std::uint16_t>(entry, kKindField) != kPtxKind) continue;
    std::string_view text = entry.substr(header_bytes, payload_bytes);
    text = text.substr(0, text.find('\0'));
    if (field_at<std::uint32_t>(entry, kCompressionField) != 0 ||
        text.find(".version") == std::string_view::npos) {
      throw std::runtime_error("the PTX is compressed; pass --no-compress to nvcc");
    }
    images.push_back({field_at<std::int32_t>(entry, kArchitectureField), text});
  }
  if (images.size() == earlier_images) {
    throw std::runtime_error("a fat binary has no PTX; add a compute_XX to nvcc's code= list");
  }
}

}  // namespace

std::vector<Image> images_in_fat_binary(const char* fat_binary) {
  const std::string_view header(fat_binary, kHeaderBytes);
  if (!header.starts_with(kSignature))
    throw std::runtime_error("a fat binary has an unknown format");
  std::vector<Image> images;
  add_images({fat_binary, size_of(header)}, images);
  return images;
}

std::vector<Image> images_in_file(std::string_view contents) {
  std::vector<Image> images;
  for (std::size_t at = contents.find(kSignature); at != std::string_view::npos;) {
    const std::string_view fat_binary = contents.substr(at, size_of(contents.substr(at)));
    add_images(fat_binary, images);
    at = contents.find(kSignature, at + fat_binary.size());
  }
  return images;
}

}  // namespace twinrank::ptx
