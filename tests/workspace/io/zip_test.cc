#include <gmock/gmock.h>
#include <sys/mman.h>

#include <cstring>
#include <memory>
#include <string>

#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/io/formats.h"
#include "doppio/workspace/io/zip_reader.h"
#include "doppio/workspace/io/zip_writer.h"

namespace doppio::io::zip {
namespace {

using ::testing::HasSubstr;

std::string Unhex(std::string_view hex) {
  std::string bytes;
  for (size_t i = 0; i < hex.size(); i += 2)
    bytes += static_cast<char>(std::stoi(std::string(hex, i, 2), nullptr, 16));
  return bytes;
}

// The pieces are not joined, because they may be gigabytes of zeros.
Archive ArchiveOf(const std::vector<std::string_view>& pieces) {
  int64_t size = 0;
  for (const std::string_view piece : pieces) size += std::ssize(piece);
  return {size, [pieces](InputFile::Piece wanted) {
            auto* to = static_cast<char*>(wanted.to);
            for (const std::string_view piece : pieces) {
              const int64_t skipped =
                  std::min(wanted.offset, std::ssize(piece));
              const auto count =
                  static_cast<int64_t>(piece.copy(to, wanted.bytes, skipped));
              wanted.offset -= skipped;
              wanted.bytes -= count;
              to += count;
            }
          }};
}

NamedTensors TwoArrays() {
  return {{"a", Tensor::Of<uint8_t>({2}, {1, 2})},
          {"é", Tensor::Of<uint8_t>({1}, {3})}};
}

// TwoArrays, as Doppio wrote them with libzip.
constexpr std::string_view kByLibzip =
    "504b03040a0000000000000021006202655f820000008200000005000000612e6e707993"
    "4e554d5059010076007b276465736372273a20277c7531272c2027666f727472616e5f6f"
    "72646572273a2046616c73652c20277368617065273a2028322c292c207d202020202020"
    "202020202020202020202020202020202020202020202020202020202020202020202020"
    "2020202020202020202020202020202020200a0102504b03040a00000800000000210057"
    "d3a82e810000008100000006000000c3a92e6e7079934e554d5059010076007b27646573"
    "6372273a20277c7531272c2027666f727472616e5f6f72646572273a2046616c73652c20"
    "277368617065273a2028312c292c207d2020202020202020202020202020202020202020"
    "202020202020202020202020202020202020202020202020202020202020202020202020"
    "202020200a03504b01023f030a0000000000000021006202655f82000000820000000500"
    "00000000000000000000b68100000000612e6e7079504b01023f030a0000080000000021"
    "0057d3a82e8100000081000000060000000000000000000000b681a5000000c3a92e6e70"
    "79504b05060000000002000200670000004a0100000000";

// The same by Python's zipfile, deflated into a pipe, so that the sizes follow
// the data. It has a folder and comments, and every number is in zip64 form.
constexpr std::string_view kByPython =
    "504b03041400000000000000210000000000000000000000000002000000642f504b0304"
    "2d00080008000000210000000000ffffffffffffffff05001400612e6e70790100100000"
    "0000000000000000000000000000009bec17ea1b10c9c850c650ad9e925a9c5ca46ea5a0"
    "5e536aa8aea3a09e965f54529498179f5f94920a12774bcc294e058a17672416a402f91a"
    "463a9a3a0ab50a14002e462600504b07086202655f460000000000000082000000000000"
    "00504b03042d00080808000000210000000000ffffffffffffffff06001400c3a92e6e70"
    "7901001000000000000000000000000000000000009bec17ea1b10c9c850c650ad9e925a"
    "9c5ca46ea5a05e536aa8aea3a09e965f54529498179f5f94920a12774bcc294e058a1767"
    "2416a402f91a863a9a3a0ab50a14002e6600504b070857d3a82e45000000000000008100"
    "000000000000504b01021403140000000000000021000000000000000000000000000200"
    "00000000000000001000ff4100000000642f504b01022d032d0008000800000021006202"
    "655fffffffffffffffff05001c0002000000000000008001ffffffff612e6e7079010018"
    "008200000000000000460000000000000020000000000000006869504b01022d032d0008"
    "0808000000210057d3a82effffffffffffffff06001c0002000000000000008001ffffff"
    "ffc3a92e6e70790100180081000000000000004500000000000000b50000000000000068"
    "69504b06062c000000000000002d002d0000000000000000000300000000000000030000"
    "0000000000d3000000000000004a01000000000000504b0607000000001d020000000000"
    "0001000000504b05060000000003000300d30000004a01000004006e6f7465";

TEST(Zip, ArchivesOfOtherWritersAreRead) {
  EXPECT_TRUE(ParseNpz(Unhex(kByLibzip)) == TwoArrays());
  EXPECT_TRUE(ParseNpz(Unhex(kByPython)) == TwoArrays());
  EXPECT_TRUE(ParseNpz(Unhex(kByPython) + "padding") == TwoArrays());
}

TEST(Zip, FilesAreThoseOfEarlierReleases) {
  const TemporaryFolder folder;
  WriteTensors(folder / "x.npz", TwoArrays());
  EXPECT_EQ(ReadFile(folder / "x.npz", 1000), Unhex(kByLibzip));
}

TEST(Zip, AChangedByteIsRefusedOrChangesNoElement) {
  for (const std::string& good : {Unhex(kByLibzip), Unhex(kByPython)}) {
    for (size_t i = 0; i < good.size(); ++i) {
      for (const int change : {1, 0x80, 0xff}) {
        std::string bytes = good;
        bytes[i] = static_cast<char>(bytes[i] ^ change);
        NamedTensors read;
        if (ErrorOf([&] { read = ParseNpz(bytes); }) != "no error") continue;
        ASSERT_EQ(read.size(), 2) << i;
        for (int j : {0, 1})  // Names have no checksum.
          EXPECT_TRUE(read[j].second == TwoArrays()[j].second) << i;
      }
    }
  }
}

TEST(Zip, RefusalsNameTheCause) {
  const std::string good = Unhex(kByLibzip);
  const size_t header = good.find("PK\1\2"), end = good.find("PK\5\6");
  const auto refusal = [&](size_t offset, char byte) {
    std::string bytes = good;
    bytes[offset] = byte;
    return ErrorOf([&] { ParseNpz(bytes); });
  };
  EXPECT_THAT(refusal(header + 8, 1), HasSubstr("a.npy: the entry is encr"));
  EXPECT_THAT(refusal(header + 10, 12), HasSubstr("zip method 12 is not read"));
  EXPECT_THAT(refusal(header + 16, 0), HasSubstr("damaged: CRC error"));
  EXPECT_THAT(refusal(header + 22, 1), HasSubstr("claims more bytes"));
  EXPECT_THAT(refusal(header + 25, 1), HasSubstr("its size is not the one"));
  EXPECT_THAT(refusal(header + 42, 1), HasSubstr("its header is not where"));
  EXPECT_THAT(refusal(end, 0), HasSubstr("not a .npz archive"));
  EXPECT_THAT(refusal(end + 4, 1), HasSubstr("split into several files"));
  EXPECT_THAT(refusal(end + 10, 1), HasSubstr("directory is damaged"));
  EXPECT_THAT(ErrorOf([] { ParseNpz(""); }), HasSubstr("is empty"));

  std::string deflated = Unhex(kByPython);
  deflated[deflated.find("a.npy") + 25] = 7;  // No block has this type.
  EXPECT_THAT(ErrorOf([&] { ParseNpz(deflated); }),
              HasSubstr("its deflated data is invalid"));
}

TEST(Zip, MoreEntriesThanSixteenBitsCount) {
  for (const int count : {65535, 65537}) {
    Writer writer;
    for (int i = 0; i < count; ++i) writer.Add(std::to_string(i), "x", "");
    std::string bytes;
    for (const std::string_view piece : writer.Finish()) bytes += piece;
    const std::vector<Entry> entries = ReadDirectory(ArchiveOf({bytes}));
    ASSERT_EQ(entries.size(), count);
    EXPECT_EQ(entries.back().name, std::to_string(count - 1));
  }
}

TEST(Zip, SizesAndOffsetsBeyondFourGigabytes) {
  constexpr int64_t kSize = (int64_t{1} << 32) + 5;
  // Pages that are only read take no memory.
  const std::shared_ptr<void> zeros(
      mmap(nullptr, kSize, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
      [](void* pages) { munmap(pages, kSize); });
  ASSERT_NE(zeros.get(), MAP_FAILED);
  madvise(zeros.get(), kSize, MADV_HUGEPAGE);
  Writer writer;
  writer.Add("large", "head", {static_cast<char*>(zeros.get()), kSize});
  writer.Add("after", "head", " and body");
  const Archive archive = ArchiveOf(writer.Finish());
  const std::vector<Entry> entries = ReadDirectory(archive);
  ASSERT_EQ(entries.size(), 2);
  EXPECT_EQ(OpenEntry(archive, entries[0]).SkipUpTo(2 * kSize), kSize + 4);
  EXPECT_EQ(OpenEntry(archive, entries[1]).ReadUpTo(99), "head and body");
}

}  // namespace
}  // namespace doppio::io::zip
