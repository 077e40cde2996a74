// Tests `read_text` on files, pipes and devices: line ends, the size limit and binary input.

#include <unistd.h>

#include <array>
#include <memory>

#include "support/arrays.h"
#include "support/temporary_folder.h"
#include "twinrank/data/text_file.h"

namespace twinrank::test {
namespace {

/// A pipe has no size in advance, unlike a regular file.
std::string read_from_pipe(std::string_view text, std::size_t max_bytes) {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  EXPECT_EQ(write(ends[1], text.data(), text.size()), std::ssize(text));
  close(ends[1]);
  // This closes the reading end even if `read_text` throws.
  const std::shared_ptr<int> closer(ends.data(), [](const int* end) { close(*end); });
  return data::read_text("/dev/fd/" + std::to_string(ends[0]), max_bytes);
}

TEST(TextFile, LosesItsByteOrderMarkAndCarriageReturns) {
  EXPECT_EQ(read_from_pipe("\xef\xbb\xbfx\r\ny\rz\n\r\n", /*max_bytes=*/100), "x\ny\nz\n\n");
}

TEST(TextFile, IsRefusedPastItsLimit) {
  const TemporaryFolder folder;
  std::ofstream(folder / "big") << "text";
  std::filesystem::resize_file(folder / "big", std::size_t{1} << 30);
  EXPECT_THAT([&] { data::read_text(folder / "big"); },
              throws_saying<InputError>("big: the file has 1.00 GiB", "256.00 MiB"));
  EXPECT_EQ(read_from_pipe("1234", /*max_bytes=*/4), "1234");
  EXPECT_THAT([] { read_from_pipe("12345", /*max_bytes=*/4); },
              throws_saying<InputError>("too many", "4 B"));
}

TEST(TextFile, MustBeText) {
  const TemporaryFolder folder;
  EXPECT_THAT([] { data::read_text("/dev/zero"); }, throws_saying<InputError>("binary"));
  EXPECT_THAT([&] { data::read_text(folder / ""); }, throws_saying<InputError>("Is a directory"));
}

}  // namespace
}  // namespace twinrank::test
