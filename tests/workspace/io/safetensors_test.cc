#include <gmock/gmock.h>

#include <cmath>

#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using std::string_literals::operator""s;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string File(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + data;
}

std::string Entry(const char* name, const char* type, const char* shape,
                  int begin, int end) {
  return fmt::format(
      R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name,
      type, shape, begin, end);
}

TEST(Safetensors, ReadsNarrowTypesInTheOrderOfTheData) {
  const TemporaryFolder folder;
  const std::string header = R"({"__metadata__":{"format":"pt"},)" +
                             Entry("a", "BF16", "3", 4, 10) + "," +
                             Entry("b", "F16", "1,2", 0, 4) + "," +
                             Entry("c", "I8", "", 10, 11) + "}  ";
  const NamedTensors tensors = ReadTensors(folder.Put(
      "w.safetensors",
      File(header, "\x00\x3c\x00\xc1\x80\x3f\x20\xc0\x80\x7f\xfe"s)));
  ASSERT_EQ(tensors.size(), 3);
  EXPECT_EQ(tensors[0].first, "b");
  EXPECT_EQ(tensors[0].second,
            Tensor::Of<float>({1, 2}, {1, -2.5}).Cast(DType::kFloat16));
  EXPECT_EQ(tensors[1].second,
            Tensor::Of<float>({3}, {1, -2.5, INFINITY}).Cast(DType::kBFloat16));
  EXPECT_EQ(tensors[2].second, Tensor::Scalar<int8_t>(-2));
}

TEST(Safetensors, ReadsWhatItWrites) {
  const TemporaryFolder folder;
  const std::string path = folder / "w.safetensors";
  const NamedTensors tensors = {
      {"z/w", Tensor::Of<double>({2}, {0.1, -3})},
      {"empty", Tensor::Zeros(DType::kFloat32, {0, 3})},
      {"flag", Tensor::Scalar(true)},
      {"count", Tensor::Of<int64_t>({1}, {-7})}};
  WriteTensors(path, tensors);
  EXPECT_EQ(ReadTensors(path), tensors);
  WriteTensors(path, {});
  EXPECT_TRUE(ReadTensors(path).empty());
  EXPECT_THAT(ErrorOf([&] {
                WriteTensors(path, {{"z", Tensor::Scalar(Complex128())}});
              }),
              HasSubstr("complex128"));
  EXPECT_THAT(ErrorOf([&] { WriteTensors(path, {{"\xff", Tensor()}}); }),
              HasSubstr("UTF-8"));
}

TEST(Safetensors, AlignsEveryTensorAndKeepsTheirOrder) {
  const TemporaryFolder folder;
  const std::string path = folder / "w.safetensors";
  const NamedTensors tensors = {{"c", Tensor::Scalar<uint8_t>(1)},
                                {"a", Tensor::Scalar<int32_t>(0x62626262)},
                                {"b", Tensor::Scalar(int64_t{-1})}};
  WriteTensors(path, tensors);
  const std::string bytes = ReadFile(path, 1000);
  EXPECT_EQ(bytes.find("bbbb") % 4, 0);
  EXPECT_EQ(bytes.find(std::string(8, '\xff')) % 8, 0);
  EXPECT_EQ(ReadTensors(path), tensors);
}

TEST(Safetensors, RefusesFalseHeaders) {
  const TemporaryFolder folder;
  const auto one = [](const std::string& entries) {
    return File("{" + entries + "}", "12345678");
  };
  const std::pair<std::string, const char*> cases[] = {
      {"123", "cut short"},
      {"1234567890", "claims a header"},
      {File("[", ""), "not a JSON object"},
      {File(std::string(100000, '[') + std::string(100000, ']'), ""),
       "not a JSON object"},
      {one(R"("a":3)"), "no \"dtype\""},
      {one(Entry("a", "F8_E4M3", "8", 0, 8)), "F8_E4M3 is not supported"},
      {one(Entry("a", "F32", "-2", 0, 8)), "whole numbers"},
      {one(Entry("a", "F32", "3", 0, 8)), "takes 12 bytes"},
      {one(Entry("a", "U8", "2000000000", 0, 2000000000)), "but there are 8"},
      {one(Entry("a", "F32", "1", 0, 4)), "but there are 8"},
      {one(Entry("a", "F32", "2", 0, 8) + "," + Entry("b", "F32", "1", 4, 8)),
       "begins at byte 4"}};
  for (const auto& row : cases) {
    EXPECT_THAT(
        ErrorOf([&] { ReadTensors(folder.Put("w.safetensors", row.first)); }),
        HasSubstr(row.second));
  }
}

}  // namespace
}  // namespace doppio
