#include <filesystem>

#include "doppio/tests/cli/layer.h"

namespace doppio {
namespace {

using testing::HasSubstr;

class CompileCommand : public LayerTest {
 protected:
  std::string Compile(const std::string& flags, int status = 0) const {
    return Doppio("compile net.pbtxt --params w.npz " + flags, status);
  }

  // Returns what a C program with this body prints.
  std::string Host(const std::string& body) const {
    folder_.Put("host.c", fmt::format("#include <stdio.h>\n#include \"m.h\"\n"
                                      "int main(void) {{ {} return 0; }}\n",
                                      body));
    const std::string command = fmt::format(
        "cd '{}' && cc host.c m.c -lm && ./a.out >hosted", folder_.path());
    // NOLINTNEXTLINE(cert-env33-c, concurrency-mt-unsafe)
    EXPECT_EQ(std::system(command.c_str()), 0);
    return Read("hosted");
  }
};

TEST_F(CompileCommand, OrdersParametersAsTheFlagsDo) {
  folder_.Put("net.pbtxt", R"(
      op { type: "Dense" input: ["x", "w"] output: "p" }
      op { type: "Sum" input: ["p", "a", "h"] output: "next" }
      op { type: "Negative" input: "next" output: "y" })");
  WriteTensor(folder_ / "h.npy", Tensor::Of<float>({1, 1}, {100}));
  EXPECT_THAT(Compile("--shape a=1x1,x=1x2 --input h.npy --carry h=next "
                      "--fetch y,next,p --name sum --output m.c"),
              HasSubstr("8 bytes of constants"));
  EXPECT_EQ(Host(R"(
      static sum_state state;
      const float a = 1000, x[] = {1, 2};
      float y, p;
      sum_reset(&state);
      for (int i = 0; i < 2; ++i) {
        const int code = sum_run(&state, &a, x, &y, &p);
        printf("%d %g %g,", code, y, p);
      })"),
            "0 -1121 21,0 -2142 21,");
}

TEST_F(CompileCommand, TakesShapesFromExamples) {
  Compile("--input x.csv --output m.c");
  EXPECT_THAT(Read("m.h"), HasSubstr("x: float32 [2, 2]"));
}

TEST_F(CompileCommand, SaysWhichInputsItBuildsIn) {
  folder_.Put("net.pbtxt",
              R"(op { type: "Dense" input: ["x", "w", "b"] output: "y" })");
  EXPECT_THAT(Compile("--input x.csv --shape b=1 --output m.c"),
              HasSubstr("does not name them: x"));
}

TEST_F(CompileCommand, WritesATrainingStep) {
  Compile(
      "--shape x=1x2,t=1x1 --loss 'mse(y, t)' --optimizer sgd --lr 0.25 "
      "--output m.c");
  EXPECT_EQ(Host(R"(
      static model_state state;
      const float x[] = {1, 0}, t = 5;
      float loss, y;
      model_reset(&state);
      model_train(&state, x, &t, &loss);
      model_run(&state, x, &y);
      printf("%g %g %g", loss, y, state.w[0]);)"),
            "16 3 3");
}

TEST_F(CompileCommand, RefusesWithoutWriting) {
  EXPECT_THAT(Compile("--shape x=1x2", 1), HasSubstr("--output"));
  EXPECT_THAT(Compile("--shape x=1x2 --output m.h", 1), HasSubstr("end in .c"));
  const auto refusal = [&](const std::string& flags) {
    return Compile("--output m.c " + flags, 1);
  };
  EXPECT_THAT(refusal(""), HasSubstr("reads x"));
  EXPECT_THAT(refusal("--shape x=1x2 --carry x"), HasSubstr("INPUT=OUTPUT"));
  EXPECT_THAT(refusal("--shape x=1x2 --lr 1"), HasSubstr("--loss"));
  EXPECT_THAT(refusal("--shape x=1x2,z=1"), HasSubstr("\"z\""));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "m.c") ||
               std::filesystem::exists(folder_ / "m.h"));
}

TEST_F(CompileCommand, IsADeviceOfTheChecker) {
  folder_.Put(
      "init.pbtxt",
      R"(op { type: "XavierFill" output: "w" arg { name: "shape" ints: [2, 1] } })");
  const std::string check =
      "check net.pbtxt --init init.pbtxt --input x.csv --device c";
  EXPECT_THAT(Doppio(check), HasSubstr("passed"));
  // This compiler makes a mistake.
  folder_.Put("faulty.sh", R"(
      for word; do
        case $word in *.c) sed -i 's/ += / -= /; /for (/s/ -= / += /' "${word%/*}/model.c" ;; esac
      done
      exec cc "$@")");
  launcher_ = "env 'CC=sh faulty.sh'";
  EXPECT_THAT(Doppio(check + " --output failures", 1),
              HasSubstr("failed the device check"));
}

}  // namespace
}  // namespace doppio
