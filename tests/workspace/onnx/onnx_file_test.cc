// Reading large initializers straight from the file.

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <numeric>

#include "doppio/tests/workspace/onnx/onnx_fixture.h"
#include "doppio/workspace/onnx/model_file.h"
#include "doppio/workspace/session.h"

namespace doppio {
namespace {

using testing::HasSubstr;

class OnnxFile : public OnnxImport {
 protected:
  static Tensor Ramp(int64_t size, float first) {
    Tensor ramp(DType::kFloat32, {size});
    std::iota(ramp.data<float>(), ramp.data<float>() + size, first);
    return ramp;
  }
  static std::string BytesOf(const Tensor& tensor) {
    return {static_cast<const char*>(tensor.raw()),
            static_cast<size_t>(tensor.bytes())};
  }

  // y joins x and weights of these sizes.
  void Join(const Ints& sizes) {
    Start(1);
    std::vector<std::string> names = {"x"};
    float first = 1;
    for (const int64_t size : sizes) {
      names.push_back(fmt::format("w{}", names.size()));
      Initializer(names.back().c_str(), {size})
          .set_raw_data(BytesOf(Ramp(size, first)));
      first += static_cast<float>(size);
    }
    Node("Concat", names, "y");
    Set("axis", 0);
  }
};

TEST_F(OnnxFile, EveryElementArrivesOnAnyNumberOfThreads) {
  const Ints sizes = {3, 700'001, 1024, 9000, 0, 600'000, 2500};
  Join(sizes);
  const Tensor all = Ramp(std::reduce(sizes.begin(), sizes.end()) + 1, 0);
  for (const int threads : {1, 3})
    EXPECT_EQ(Apply(ReadOnnx(Save(), threads), Ramp(1, 0)), all);
}

TEST_F(OnnxFile, RepeatedFieldsMergeAsInProtobuf) {
  Join({2000});
  // Of two raw_data the last counts. A group is a field that Doppio skips.
  const std::string group = "\xa3\x06\xa4\x06";
  onnx::file::Tensor again;
  again.set_raw_data(BytesOf(Ramp(2000, 2001)));
  onnx::file::Model more;
  for (const std::string& between : {std::string(), group}) {
    onnx::file::Tensor& tensor = *more.mutable_graph()->add_initializer();
    tensor = graph().initializer(0);
    tensor.set_name(fmt::format("v{}", between.size()));
    *tensor.mutable_unknown_fields() = between + again.SerializeAsString();
    node_->add_input(tensor.name());
  }
  const std::string bytes =
      model_.SerializeAsString() + more.SerializeAsString();
  const Tensor y = Apply(ReadOnnx(folder_.Put("m.onnx", bytes)), Ramp(1, 0));
  EXPECT_EQ(y, Apply(ParseOnnx(bytes), Ramp(1, 0)));
  EXPECT_EQ(y.data<float>()[4000], 4000);
  EXPECT_EQ(y.data<float>()[6000], 4000);
}

TEST_F(OnnxFile, RefusesAWrongLengthAndAFileThatIsCutShort) {
  Join({2000, 2000});
  const std::string bytes = model_.SerializeAsString();
  for (const size_t size : {size_t{1}, size_t{5000}, bytes.size() - 1}) {
    const std::string path = folder_.Put("cut.onnx", bytes.substr(0, size));
    EXPECT_THAT(ErrorOf([&] { ReadOnnx(path); }), HasSubstr("cut short"));
  }
  graph().mutable_initializer(1)->set_dims(0, int64_t{1} << 40);
  EXPECT_THAT(Refusal(), HasSubstr("but it holds 8000"));
}

TEST_F(OnnxFile, WhatHappensToTheFileAfterLoadingDoesNoHarm) {
  Start(2);
  Initializer("w", {100, 50}).set_raw_data(BytesOf(Ramp(5000, 0)));
  Node("MatMul", {"x", "w"}, "y");
  const std::string path = Save();
  Session session = Session::FromFiles(path);
  std::fstream(path) << std::string(FileSize(path), 'x');
  std::filesystem::resize_file(path, 0);
  Tensor x = Tensor::Zeros(DType::kFloat32, {1, 100});
  x.data<float>()[99] = 1;
  session.Run({{"x", x}});
  EXPECT_EQ(session.Output("y").ToVector<float>(),
            Ramp(50, 4950).ToVector<float>());
}

TEST_F(OnnxFile, AFileThatChangesDuringLoadingIsRefusedUnlessItWasRenamedOver) {
  Join({5000});
  const auto load_around = [&](const auto& change) {
    const std::string path = Save();
    // Long ago, since a file system's clock may be coarse.
    const timespec times[2] = {{1, 0}, {1, 0}};
    utimensat(AT_FDCWD, path.c_str(), times, 0);
    return ErrorOf([&] {
      onnx::file::Model model;
      onnx::TensorReader reader = onnx::ReadModel(path, model);
      change(path);
      reader.Preload(model.graph(), 2);
      EXPECT_EQ(reader.Read(model.graph().initializer(0)), Ramp(5000, 1));
    });
  };
  EXPECT_THAT(load_around([](const std::string& path) {
                std::fstream(path).seekp(3000) << "new";
              }),
              HasSubstr("changed while it was being read"));
  EXPECT_THAT(load_around([](const std::string& path) {
                std::filesystem::resize_file(path, 3000);
              }),
              HasSubstr("shrank while it was being read"));
  EXPECT_EQ(
      load_around([](const std::string& path) { WriteFile(path, {"new"}); }),
      "no error");
}

}  // namespace
}  // namespace doppio
