#include "doppio/workspace/io/tensor_files.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <zlib.h>

#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <optional>

#include "doppio/core/random.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/io/byte_stream.h"
#include "doppio/workspace/train/batches.h"

namespace doppio {
namespace {

using std::string_literals::operator""s;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string Npy(const std::string& descr, const std::string& shape,
                const std::string& elements, const std::string& order = "False",
                char version = 1) {
  const std::string header = "{'descr': " + descr +
                             ", 'fortran_order': " + order +
                             ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) +
         std::string(version == 1 ? 1 : 3, '\0') + header + elements;
}

std::string FromHex(std::string_view hex) {
  std::string bytes;
  for (size_t i = 0; i < hex.size(); i += 2) {
    bytes += static_cast<char>(std::stoi(std::string(hex, i, 2), nullptr, 16));
  }
  return bytes;
}

class TensorFiles : public testing::Test {
 protected:
  Tensor Read(const std::string& name, const std::string& bytes) {
    return ReadTensor(folder_.Put(name, bytes));
  }
  std::string Refusal(const std::string& name, const std::string& bytes) {
    const std::string path = folder_.Put(name, bytes);
    const std::string error = ErrorOf([&] {
      IsArchive(path) ? void(ReadTensors(path)) : void(ReadTensor(path));
    });
    EXPECT_THAT(error, testing::StartsWith(path + ": "));
    return error;
  }

  TemporaryFolder folder_;
};

TEST_F(TensorFiles, EveryTypeAndShapeComesBack) {
  const Tensor values =
      Tensor::Of<Complex128>({3}, {{0, 0}, {1.1, -2}, {7, 4}});
  NamedTensors all;
  for (int i = 0; i < kNumDTypes; ++i) {
    for (const Tensor& source :
         {values, Tensor::Scalar(2.5), Tensor::Zeros(DType::kBool, {2, 0})}) {
      Tensor tensor = source.Cast(static_cast<DType>(i));
      WriteTensor(folder_ / "x.NPY", tensor);
      // NumPy lacks this one.
      if (tensor.dtype() == DType::kBFloat16)
        tensor = tensor.Cast(DType::kFloat32);
      EXPECT_TRUE(ReadTensor(folder_ / "x.NPY") == tensor);
      all.emplace_back(fmt::format("gpu_0/é {}.npy", 99 - all.size()), tensor);
    }
  }
  for (const NamedTensors& tensors : {all, NamedTensors()}) {
    WriteTensors(folder_ / "x.Npz", tensors);
    EXPECT_TRUE(ReadTensors(folder_ / "x.Npz") == tensors);
  }
}

// Any type, rank and bits: NaNs keep their payloads.
Tensor RandomTensor(Random random) {
  std::vector<int64_t> dims(random.Below(0, 5));
  for (size_t a = 0; a < dims.size(); ++a) dims[a] = random.Below(2 + a, 7);
  Tensor tensor(static_cast<DType>(random.Below(1, kNumDTypes)), Shape(dims));
  for (int64_t i = 0; i < tensor.bytes(); ++i) {
    static_cast<uint8_t*>(tensor.raw())[i] =
        random.Below(9 + i, tensor.dtype() == DType::kBool ? 2 : 256);
  }
  return tensor;
}

TEST_F(TensorFiles, RandomArchivesComeBack) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Random random(seed);
    const std::string path = folder_ / (seed % 2 ? "x.npz" : "x.safetensors");
    NamedTensors tensors;
    for (uint64_t i = random.Below(0, 6); i > 0; --i) {
      Tensor tensor = RandomTensor(random.Fork(i));
      // safetensors lacks the one, and does not order the other.
      if (seed % 2 == 0 &&
          (tensor.dtype() == DType::kComplex128 || tensor.size() == 0))
        continue;
      if (seed % 2 == 1 && tensor.dtype() == DType::kBFloat16) continue;
      const char* parts[] = {"", "a/", "../", "\"\\\n", " é", ".npy"};
      tensors.emplace_back(fmt::format("{}{}{}", parts[random.Below(i, 6)], i,
                                       parts[random.Below(9 + i, 6)]),
                           std::move(tensor));
    }
    WriteTensors(path, tensors);
    EXPECT_TRUE(ReadTensors(path) == tensors) << "seed " << seed;
  }
}

TEST_F(TensorFiles, RandomTablesComeBack) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    uint64_t draws = 0;
    const auto below = [&](int count) {
      return static_cast<int>(Random(seed).Below(draws++, count));
    };
    const char separator = ",;\t "[below(4)];
    const std::string line_end = std::array{"\n", "\r\n", "\r"}[below(3)];
    const bool has_commas = separator != ',' && below(2), has_header = below(2);
    Tensor table(DType::kFloat32, {1 + below(5), 2 + below(4)});
    const int64_t columns = table.shape()[1];
    std::string text = below(2) ? "\xEF\xBB\xBF" : "";
    if (below(2)) text += "Results of the run" + line_end + line_end;
    for (int64_t i = has_header ? -columns : 0; i < table.size(); ++i) {
      std::string cell = fmt::format("x{}", i + columns);
      if (i >= 0) {
        table.data<float>()[i] = (below(2001) - 1000) / 16.0f;
        cell = below(4) ? fmt::format("{:.4f}", table.data<float>()[i])
                        : fmt::format("{:.7E}", table.data<float>()[i]);
      }
      if (has_commas) std::ranges::replace(cell, '.', ',');
      text += below(8) ? cell : '"' + cell + '"';
      if ((i + 1) % columns != 0) {
        text += separator;
      } else {
        text += below(5) ? line_end : line_end + line_end;
      }
    }
    Tensor read;
    EXPECT_EQ(ErrorOf([&] { read = Read("x.txt", text); }), "no error") << text;
    EXPECT_TRUE(read == table) << text;
  }
}

TEST_F(TensorFiles, AMappedFileGivesTheBatchesOfALoadedOne) {
  std::string elements;
  for (char i = 0; i < 120; ++i) elements += i;
  for (const char* descr : {"'<f4'", "'>i4'", "'<u4'"}) {
    for (const char* order : {"False", "True"}) {
      const std::string path =
          folder_.Put("x.npy", Npy(descr, "(5, 2, 3)", elements, order));
      Batches mapped = Batches::Open({{"mapped", path}}, 2, 7);
      Batches loaded({{"loaded", ReadTensor(path)}}, 2, 7);
      Workspace workspace;
      for (int n = 0; n < 6; ++n) {
        EXPECT_EQ(mapped.Feed(n, workspace), loaded.Feed(n, workspace));
        EXPECT_TRUE(workspace.Get("mapped") == workspace.Get("loaded"));
      }
    }
  }
}

TEST_F(TensorFiles, MappedDataMayBeLargerThanMemory) {
  // A tebibyte, nearly all of it a hole.
  constexpr int64_t kRows = 1 << 24, kWidth = 1 << 16;
  const std::string header =
      Npy("'|u1'", fmt::format("({}, {})", kRows, kWidth), "");
  const std::string path = folder_.Put("x.npy", header);
  std::filesystem::resize_file(path, header.size() + kRows * kWidth - 1);
  std::ofstream(path, std::ios::app) << '\7';
  EXPECT_THAT(ErrorOf([&] { ReadTensor(path); }), HasSubstr("out of memory"));

  Batches batches = Batches::Open({{"x", path}}, 2, std::nullopt);
  Workspace workspace;
  batches.Feed(kRows / 2 - 1, workspace);
  EXPECT_EQ(workspace.Get("x").values<uint8_t>().back(), 7);
  std::filesystem::resize_file(path, 1000);
  EXPECT_THAT(ErrorOf([&] { batches.Feed(5, workspace); }),
              HasSubstr("x.npy: the file has changed its size"));
  EXPECT_THAT(ErrorOf([&] { Batches::Open({{"x", path}}, 2, 0); }),
              HasSubstr("cut short"));
}

TEST_F(TensorFiles, ARefusedArchiveLeavesTheOldOne) {
  const std::string path = folder_.Put("x.npz", "old");
  EXPECT_THAT(ErrorOf([&] { WriteTensors(path, {{"a", {}}, {"a", {}}}); }),
              HasSubstr("\"a\" is there twice"));
  EXPECT_EQ(ReadFile(path, 10), "old");
}

TEST_F(TensorFiles, NpyVersionsOrdersAndByteOrders) {
  for (const char version : {1, 2, 3}) {
    EXPECT_TRUE(Read("x.npy", Npy("'|u1'", "(2L, 1L, 3L)", "\1\4\2\5\3\6",
                                  "True", version)) ==
                Tensor::Of<uint8_t>({2, 1, 3}, {1, 2, 3, 4, 5, 6}));
  }
  EXPECT_TRUE(Read("x.npy", Npy("'>c8'", "()", FromHex("3f800000c0000000"))) ==
              Tensor::Scalar(Complex64(1, -2)));
}

TEST_F(TensorFiles, NarrowTypesAreReadAsTheyAre) {
  const auto read = [&](const std::string& descr, std::string_view hex) {
    return Read("x.npy", Npy(descr, "(2,)", FromHex(hex)));
  };
  EXPECT_THAT(read("'|i1'", "ff02").ToVector<int8_t>(), ElementsAre(-1, 2));
  EXPECT_THAT(read("'>i2'", "fffe0100").ToVector<int16_t>(),
              ElementsAre(-2, 256));
  EXPECT_THAT(read("'<u2'", "ffff0100").ToVector<uint16_t>(),
              ElementsAre(65535, 1));
  EXPECT_THAT(read("'<u4'", "ffffffff01000000").ToVector<uint32_t>(),
              ElementsAre(4294967295, 1));
  EXPECT_THAT(read("'<f2'", "0100ff7b").Cast(DType::kFloat32).ToVector<float>(),
              ElementsAre(0x1p-24f, 65504.f));
  EXPECT_THAT(read("'<f2'", "00fc007e").Cast(DType::kFloat32).ToVector<float>(),
              ElementsAre(-INFINITY, testing::IsNan()));
  EXPECT_TRUE(read("'|b1'", "0700") == Tensor::Of<bool>({2}, {true, false}));
}

TEST_F(TensorFiles, OtherTypesAreRefusedByName) {
  for (const auto& [descr, name] : {std::pair("'<u16'", "uint128"),
                                    {"'<f16'", "float128"},
                                    {"'|O'", "Python objects"},
                                    {"'<U3'", "strings"},
                                    {"[('a', '<f4')]", "records"}}) {
    EXPECT_THAT(Refusal("x.npy", Npy(descr, "()", "")), HasSubstr(name));
  }
}

TEST_F(TensorFiles, AHeaderMustMatchItsFile) {
  EXPECT_THAT(Refusal("x.npy", Npy("'<f4'", "(1000000, 1000000000)", "1234")),
              HasSubstr("[1000000, 1000000000] in 4000000000000000 bytes"));
  EXPECT_THAT(Refusal("x.npy", Npy("'<f4'", "(-1,)", "")),
              HasSubstr("negative"));
  EXPECT_THAT(Refusal("x.npy", Npy("'<f4'", "()", "12345")),
              HasSubstr("more data follows"));
  EXPECT_THAT(Refusal("x", FromHex("00000802ffffffff00ffffff01")),
              HasSubstr("cut short"));
  EXPECT_THAT(Refusal("x.dat", "1 2 3"), HasSubstr("not an IDX file"));
}

// numpy.savez_compressed(**{"a/b": numpy.arange(3, dtype="u1")}), as zip64.
constexpr std::string_view kCompressed =
    "504b03042d00000008000000210048ea66ecffffffffffffffff07001400612f622e6e70"
    "7901001000830000000000000047000000000000009bec17ea1b10c9c850c650ad9e925a"
    "9c5ca46ea5a05e536aa8aea3a09e965f54529498179f5f94920a12774bcc294e058a1767"
    "2416a402f91ac63a9a3a0ab50a14002e06462600504b01022d032d000000080000002100"
    "48ea66ec4700000083000000070000000000000000000000800100000000612f622e6e70"
    "79504b0506000000000100010035000000800000000000";
// An IDX file of int16 [2, 1].
constexpr std::string_view kGzipped =
    "1f8b08000000000002036360e0666260600061c6ffff181900afad0da810000000";

TEST_F(TensorFiles, CompressedFiles) {
  EXPECT_TRUE(ReadTensors(folder_.Put("x.npz", FromHex(kCompressed))) ==
              NamedTensors({{"a/b", Tensor::Of<uint8_t>({3}, {0, 1, 2})}}));
  EXPECT_TRUE(Read("x-idx2.gz", FromHex(kGzipped)) ==
              Tensor::Of<int16_t>({2, 1}, {-2, 256}));
}

TEST_F(TensorFiles, EveryTruncationIsRefused) {
  for (const auto& [name, bytes] : {std::pair("x.npz", FromHex(kCompressed)),
                                    {"x.gz", FromHex(kGzipped)},
                                    {"x.npy", Npy("'<f4'", "()", "1234")}}) {
    for (size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_NE(Refusal(name, bytes.substr(0, size)), "no error") << size;
    }
  }
}

TEST_F(TensorFiles, AChangedByteInAnArchiveIsNoticed) {
  WriteTensors(folder_ / "x.npz", {{"a", Tensor::Scalar<uint8_t>('@')}});
  std::string bytes = ReadFile(folder_ / "x.npz", 1000);
  bytes[bytes.find("\n@") + 1] = '!';
  EXPECT_THAT(Refusal("x.npz", bytes),
              HasSubstr("a.npy: the entry is damaged"));
}

TEST_F(TensorFiles, TablesAsPeopleSaveThem) {
  const Tensor expected = Tensor::Of<float>({2, 3}, {1, -2.5, 3, 4, 5, 0.06f});
  for (const char* text : {
           "1,-2.5,3\n4,5,0.06",
           "\uFEFFa,b,c\r\n1,-2.5,3\r\n\r\n,,\r\n4,5,6e-2\r\n",
           "Results, 2024\r\rx1;x2;x3\r1;-2,5;3\r4;5;0,06\r",
           "Run 7;;\n;;\n1;-2.5;3\n4;5;0.06\n",
           "a b\tc\td\n1\t-2,5\t3\n4\t5\t,06\n",
           "# a b c\n  1.0e+00  -2.5 +3\n  4 \t 5   .06\n# end\n",
           "\"a, b\",c,d\n\"1\",\"-2,5\",3\n4,5,\"0,06\"\n",
           ",1, −2.5, 3,\n,4, 5, 0.06,\n",
           "1,\t-2.5,\t3\n4,\t5,\t0.06\n",
       }) {
    EXPECT_TRUE(Read("x.CSV", text) == expected) << text;
  }
  EXPECT_TRUE(Read("x.txt", "label\n1\n2\n") ==
              Tensor::Of<float>({2, 1}, {1, 2}));
  EXPECT_TRUE(Read("x.txt", "Title\n\nSensor 1\n1.125\n2.000\n") ==
              Tensor::Of<float>({2, 1}, {1.125, 2}));
  EXPECT_TRUE(Read("x.csv", "1,5\n2,25\n") ==
              Tensor::Of<float>({2, 2}, {1, 5, 2, 25}));
}

TEST_F(TensorFiles, TablesAreNotGuessedAt) {
  for (const auto& [text, message] : {
           std::pair("a,b\n1,2\n\n3,\n", "row 4, column 2: the cell is empty"),
           {"1,,3\n4,5,6\n", "row 1, column 2: the cell is empty"},
           {"a,b,c\n1,2,\n3,4,\n", "row 2, column 3: the cell is empty"},
           {"1,x,3\n4,5,6\n", "row 1, column 2: \"x\" is not a number"},
           {"NA,NA\n4,5.5\n", "row 1, column 1: \"NA\""},
           {"#N/A\n4\n", "row 1, column 1: \"#N/A\""},
           {"x,kind\n1.5,cat\n2,dog\n", "row 2, column 2: \"cat\""},
           {"1,2.5\n3,4,5\n", "row 1, column 3: the cell is missing"},
           {"1.234;5\n", "thousands separator"},
           {"1,234\t5\n", "thousands separator"},
           {"a\tb\n1\t2.000\n3\t4\n", "thousands separator"},
           {"label\nabout 1\n0\n", "row 2, column 1: \"about 1\""},
           {"label\n１\n0\n", "row 2, column 1: \"１\""},
           {"label\n1\n\"\"\n0\n", "row 3, column 1: the cell is empty"},
           {"1.5;2,5\n", "another decimal mark"},
           {"price\n1,5\n2,25\n", "two cells or one"},
           {"0,1\n0.5,0.25\n", "numbers the columns"},
           {"1e39\n", "too large for float32"},
           {"a,b\n", "no row of numbers"},
           {"", "no row of numbers"},
       }) {
    EXPECT_THAT(Refusal("x.csv", text), HasSubstr(message)) << text;
  }
  EXPECT_THAT(Refusal("x.txt",
                      "\xFF\xFE"
                      "1\0"s),
              HasSubstr("UTF-16"));
}

TEST_F(TensorFiles, TablesKeepTheirIntegersOrAreRefused) {
  for (const std::string cell :
       {"16777217", "-123456789", "+016777217", "9007199254740993",
        "16777217.0", "1.677721700000000000e+07"}) {
    EXPECT_THAT(Refusal("x.csv", "id,a\n1,2\n" + cell + ",2\n"),
                HasSubstr("row 3, column 1: \"" + cell + "\" is an integer"));
  }
  for (const std::string cell :
       {"16777216", "-16777218", "18446744073709551616", "16777217.5", "1.5e10",
        "6.02e23", "1.23456791e+11", "123456790.0", "inf"}) {
    EXPECT_THAT(Read("x.csv", cell).ToVector<float>(),
                ElementsAre(static_cast<float>(std::stod(cell))));
  }
}

TEST_F(TensorFiles, TablesLoseTheirRowNumbers) {
  const Tensor expected = Tensor::Of<float>({2, 2}, {1.5, 2, 3, 4});
  for (const char* text : {
           ",a,b\n0,1.5,2\n1,3,4\n",
           "\ta\tb\n16777217\t1.5\t2\n5\t3\t4\n",
           ",a,b\n0.0,1.5,2.0\n1.0,3.0,4.0\n",
           ",0,1\n0,1.5,2\n1,3,4\n",
           ",Unnamed: 0,a,b\n0,7,1.5,2\n1,2,3,4\n",
           "\"\",\"a\",\"b\"\n\"99999\",1.5,2\n\"1e+05\",3,4\n",
           "\"\";\"a\";\"b\"\n\"1\";1,5;2\n\"2\";3;4\n",
           "\"a\" \"b\"\n\"8\" 1.5 2\n\"2\" 3 4\n",
           ",,a,b\n0,5,1.5,2\n1,6,3,4\n",
           "\"\",\"a\",\"b\"\n\"1\",1.5,2\n\"1.1\",3,4\n",
           "a\tb\n1\t1.5\t2\n2\t3\t4\n",
       }) {
    EXPECT_TRUE(Read("x.csv", text) == expected) << text;
  }
  for (const char* text :
       {"id,a,b\n0,1.5,2\n1,3,4\n", "0,1.5,2\n1,3,4\n",
        "Title,,\n0,1.5,2\n1,3,4\n", "Two words\n\n0 1.5 2\n1 3 4\n",
        ",a,b\n0.5,1.5,2\n1,3,4\n"}) {
    EXPECT_EQ(Read("x.csv", text).shape(), Shape({2, 3})) << text;
  }
  for (const char* text :
       {",a,b\n1,1.5,2\n1,3,4\n", ",,a\n0,0,1.5\n0,1,2\n",
        "a,b\n7,1.5,2\n1,3,4\n", "Two words\n0 1.5 2\n1 3 4\n"}) {
    EXPECT_THAT(Refusal("x.csv", text), HasSubstr("data or row numbers"));
  }
}

TEST_F(TensorFiles, TablesHoldBooleans) {
  const Tensor expected = Tensor::Of<float>({2, 2}, {1, 2, 0, 4});
  for (const char* text :
       {"a,b\nTrue,2\nFalse,4\n", "TRUE;2\nFALSE;4\n", "true\t2\nfalse\t4\n",
        "true,predicted\n1,2\n0,4\n", "True,False\n1,2\n0,4\n"}) {
    EXPECT_TRUE(Read("x.csv", text) == expected) << text;
  }
  EXPECT_TRUE(Read("x.csv", "True\nFalse\n") ==
              Tensor::Of<float>({2, 1}, {1, 0}));
  EXPECT_THAT(Refusal("x.csv", "True,x\nFalse,4\n"),
              HasSubstr("row 1, column 2: \"x\""));
}

TEST_F(TensorFiles, GzippedTables) {
  const auto gzip = [&](const std::string& name, const std::string& text) {
    gzFile file = gzopen((folder_ / name).c_str(), "wb");
    gzputs(file, text.c_str());
    gzclose(file);
    return folder_ / name;
  };
  for (const char* name : {"x.csv.gz", "x.TSV.GZ", "x.txt.gz"}) {
    const std::string path = gzip(name, "a\tb\n1\t2\n");
    EXPECT_TRUE(ReadTensor(path) == Tensor::Of<float>({1, 2}, {1, 2}));
    EXPECT_EQ(TensorFile{.path = path}.BlobName(), "x");
  }
  EXPECT_EQ(TensorFile{.path = "data/x.1.npy"}.BlobName(), "x.1");
  EXPECT_EQ(TensorFile{.path = "labels-idx1-ubyte.gz"}.BlobName(),
            "labels-idx1-ubyte");

  const std::string text(300000, '\n'), path = gzip("long.csv.gz", text);
  EXPECT_EQ(io::Inflate(path, FileSize(path), 300000), text);
  EXPECT_THAT(ErrorOf([&] { io::Inflate(path, FileSize(path), 299999); }),
              HasSubstr("limit of 299999 bytes"));
  EXPECT_THAT(Refusal("cut.csv.gz", ReadFile(path, 1000).substr(0, 100)),
              HasSubstr("cut short"));
}

TEST(FileErrors, AFailureOfTheSystemHasAnotherCodeThanBadContents) {
  const auto code_of =
      [](const std::function<void()>& body) -> std::optional<ErrorCode> {
    try {
      body();
    } catch (const Error& error) {
      return error.code();
    }
    return {};
  };
  const TemporaryFolder folder;
  const NamedTensors large = {{"x", Tensor::Zeros(DType::kFloat32, {10000})}};
  for (const std::string name : {"x.npz", "x.safetensors"}) {
    EXPECT_EQ(code_of([&] { ReadTensors(folder / name); }), ErrorCode::kFile);
    EXPECT_EQ(
        code_of([&] { ReadTensors(folder.Put(name, "nonsense, but long")); }),
        ErrorCode::kInvalid);
    EXPECT_EXIT(
        {
          rlimit limit = {};
          limit.rlim_cur = limit.rlim_max = 1000;
          std::signal(SIGXFSZ, SIG_IGN);
          setrlimit(RLIMIT_FSIZE, &limit);
          std::_Exit(code_of([&] { WriteTensors(folder / name, large); }) ==
                             ErrorCode::kFile
                         ? 0
                         : 1);
        },
        testing::ExitedWithCode(0), "");
  }
}

}  // namespace
}  // namespace doppio
