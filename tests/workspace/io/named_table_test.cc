#include <gmock/gmock.h>

#include <string>
#include <utility>

#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio {
namespace {

using testing::HasSubstr;

class Columns : public testing::Test {
 protected:
  Tensor Read(const std::string& text, const std::string& choice) const {
    return ReadTensor(folder_.Put("t.csv", text) + choice);
  }
  std::string Refusal(const std::string& text,
                      const std::string& choice) const {
    return ErrorOf([&] { Read(text, choice); });
  }

  TemporaryFolder folder_;
};

TEST_F(Columns, AreFoundHoweverTheTableWasSaved) {
  const Tensor expected = Tensor::Of<double>({2, 2}, {1.5, -2, 0.1, 4});
  for (const char* text : {
           "id,a,b,note\n1,1.5,-2,x\n2,0.1,4,y",
           "\xEF\xBB\xBF\"a\",\"b\",note\r\n1.5,-2,x\r\n0.1,4,y\r\n",
           "a,b\r1.5,-2\r0.1,4\r",
           "sep=;\nid;a;b;note\n1;1,5;-2;x, y\n2;0,1;4;z, w\n",
           "id,a,b,tags\n1,1.5,-2,x;y\n2,0.1,4,z;w\n",
           "note,a,b\n\"one,\n\"\"two\"\"\",1.5,-2\n5\" disk,\"0.1\",4\n",
           "Flowers,,\n,,\na,b,note\n1.5,-2,x\n\n0.1,4,\n,,\n# The end\n",
           "Flowers, 2024\nid,a,b,note\n1,1.5,-2,x\n2,0.1,4,y\n",
           ",a,b\n0,1.5,-2\n1,0.1,4\n",
           "a, b ,\n 1.5 , \"-2\" ,\n0.1,4,\n",
           "a,b\n1.5,-2,\n0.1,4,\n",
           "a\tb\tnote\n1.5\t-2\tx y\n0.1\t4\t\n",
           "  a   b\n1.5  -2 \n0.1\t4\n",
       }) {
    EXPECT_TRUE(Read(text, "[a:b]") == expected) << text;
  }
}

TEST_F(Columns, AreChosenByAnyName) {
  const std::string text =
      "a b,\"c, d\",\"e \"\"f\"\"\",g [cm],h:i,j/k.l\n1,2,3,4,5,6\n";
  const std::pair<const char*, std::vector<int64_t>> cases[] = {
      {"[:]", {1, 2, 3, 4, 5, 6}},
      {"[j/k.l, a b]", {6, 1}},
      {"[:\"c, d\",h:i]", {1, 2, 5}},
      {"[\"e \"\"f\"\"\":g [cm]]", {3, 4}},
      {"[\"h:i\":]", {5, 6}}};
  for (const auto& [choice, expected] : cases)
    EXPECT_EQ(Read(text, choice).ToVector<int64_t>(), expected) << choice;
  EXPECT_EQ(Read(text, "[a b]").shape(), Shape({1}));
  EXPECT_EQ(Read(text, "[a b:a b]").shape(), Shape({1, 1}));
  EXPECT_EQ(TensorFile{.path = "data/t.csv[j/k.l]"}.BlobName(), "t");
  EXPECT_EQ(Read("the size\n1\n2\n", "[the size]").size(), 2);
}

TEST_F(Columns, KeepTheirDigitsUnlessATypeIsStated) {
  const std::string text =
      "n,x\n9007199254740993,0.12345678901234568\n-3,True\n";
  EXPECT_TRUE(Read(text, "[n]") ==
              Tensor::Of<int64_t>({2}, {9007199254740993, -3}));
  EXPECT_TRUE(Read(text, "[x]") ==
              Tensor::Of<double>({2}, {0.12345678901234568, 1}));
  EXPECT_TRUE(Read(text, "[n]:float32") ==
              Tensor::Of<float>({2}, {0x1p53f, -3}));
  EXPECT_THAT(Refusal(text, "[:]"), HasSubstr("float64 would change"));
  EXPECT_THAT(Refusal(text, "[n]:int32"), HasSubstr("not a value of int32"));
  EXPECT_THAT(Refusal(text, "[x]:int64"), HasSubstr("not a value of int64"));
}

TEST_F(Columns, NameTheCauseAndTheLineOfAMistake) {
  const char* const cases[][3] = {
      {"note,a\n\"x\ny\",1\nz,\n", "[a]",
       "row 4, column 2 (a): the cell is empty"},
      {"a,b\n1,2\n3\n", "[b]", "row 3, column 2 (b): the cell is empty"},
      {"a\n1\n\"\"\n", "[a]", "row 3, column 1 (a): the cell is empty"},
      {"a,b\n1,2\n3,NA\n", "[b]",
       "row 3, column 2 (b): \"NA\" is not a number"},
      {"a,b\n1,2\n1,2\nx,y,3\n", "[b]", "row 4, column 3: \"3\" is beyond"},
      {"a,b\n\"x,2\ny,3\n\"z\",4\n", "[b]",
       "row 2: a cell starts with a quote"},
      {"a;b\n1.234;1\n2;1\n", "[a]", "thousands separator"},
      {"width,b\n1,2\n", "[witdh]", "did you mean \"width\"?"},
      {"a,a\n1,2\n", "[a]", "2 columns have the name \"a\""},
      {"a,b\n1,2\n", "[b:a]", "\"b\" comes after \"a\""},
      {"a,b\n", "[a]", "no rows below its header"},
      {"", "[a]", "the table is empty"},
      {"a,b\nx,2\n", "[a]", "\"a\" is text"},
      {"a,b\n1,2\n", "[a]:real", "the type \"real\" is none of"},
      {"a,b\n1,2\n", "[a", "neither FILE[COLUMNS] nor"}};
  for (const auto& [text, choice, message] : cases)
    EXPECT_THAT(Refusal(text, choice), HasSubstr(message)) << text;
}

}  // namespace
}  // namespace doppio
