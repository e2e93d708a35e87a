#include "doppio/workspace/train/checkpoint.h"

#include <gmock/gmock.h>

#include "doppio/proto/net_file.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Checkpoint, NoChangedByteGoesUnnoticed) {
  const TemporaryFolder folder;
  Workspace saved;
  saved.FeedParameter("w1", Tensor::Of<float>({2}, {1, 2}));
  saved.Seed(3);
  SaveCheckpoint(saved, folder / "good.npz");
  const std::string good = ReadFile(folder / "good.npz", 1 << 20);
  for (size_t i = 0; i < good.size(); ++i) {
    std::string bytes = good;
    bytes[i] ^= 1;
    folder.Put("bad.npz", bytes);
    Workspace loaded;
    try {
      LoadCheckpoint(loaded, folder / "bad.npz");
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("bad.npz"));
      EXPECT_TRUE(loaded.Names().empty());
      continue;
    }
    ASSERT_EQ(loaded.Names(), saved.Names()) << "byte " << i;
    for (const std::string& name : saved.Names())
      EXPECT_TRUE(loaded.Get(name) == saved.Get(name)) << "byte " << i;
  }
}

TEST(Checkpoint, MustHaveTheParametersOfTheWorkspace) {
  const TemporaryFolder folder;
  const Tensor one = Tensor::Of<float>({1}, {1}),
               two = Tensor::Of<float>({2}, {2, 2});
  Workspace saved;
  saved.FeedParameter("a", one);
  saved.FeedParameter("b", one);
  SaveCheckpoint(saved, folder / "c.npz");
  const auto loading = [&](const NamedTensors& parameters, const NetDef& net) {
    Workspace workspace;
    for (const auto& [name, tensor] : parameters)
      workspace.FeedParameter(name, tensor);
    return ErrorOf([&] { LoadCheckpoint(workspace, folder / "c.npz", net); });
  };
  EXPECT_THAT(loading({{"a", one}}, {}), HasSubstr("no parameter \"b\""));
  EXPECT_THAT(loading({{"a", one}, {"b", one}, {"c", one}}, {}),
              HasSubstr("lacks the parameter \"c\""));
  EXPECT_THAT(loading({{"a", two}, {"b", one}}, {}), HasSubstr("float32 [2]"));
  EXPECT_THAT(loading({{"a", one.Cast(DType::kFloat64)}, {"b", one}}, {}),
              HasSubstr("float64 [1]"));
  EXPECT_EQ(
      loading({{"a", two}},
              ParseNet("op { type: 'Add' input: ['a', 'b'] output: 'a' }")),
      "no error");
}

TEST(Checkpoint, LeavesNoStateOfLaterSteps) {
  const TemporaryFolder folder;
  const NetDef net = ParseNet("op { type: 'Sqr' input: 'w' output: 'loss' }");
  Workspace workspace;
  workspace.FeedParameter("w", Tensor::Scalar(1.0));
  SaveCheckpoint(workspace, folder / "c.npz");
  const auto after_a_step = [&] {
    Trainer(workspace, net, {.loss = "loss", .learning_rate = 0.5}).Step();
    return workspace.Fetch("w");
  };
  const Tensor first = after_a_step();
  after_a_step();
  LoadCheckpoint(workspace, folder / "c.npz");
  EXPECT_TRUE(after_a_step() == first);
}

// These files are from the first release, and must never be made again. Each
// holds three steps on the net beside them.
TEST(Checkpoint, ThoseOfVersion1GoOn) {
  const std::string folder =
      DOPPIO_SOURCE_DIR "/tests/workspace/train/version_1/";
  for (const auto& [name, optimizer] : {std::pair("sgd", Optimizer::kSgd),
                                        {"adam", Optimizer::kAdam},
                                        {"adagrad", Optimizer::kAdagrad},
                                        {"kfac", Optimizer::kKfac}}) {
    Workspace workspace;
    LoadCheckpoint(workspace, folder + name + ".npz");
    workspace.Feed("x", ReadTensor(folder + "x.csv"));
    std::vector<std::string> stored = workspace.Names();
    TrainingOptions options = {.loss = "loss", .optimizer = optimizer};
    if (optimizer == Optimizer::kSgd) options.momentum = 0.9;
    Trainer trainer(workspace, ReadNet(folder + "net.pbtxt"), options);
    const std::string prefix = fmt::format("doppio/{}/", name);
    for (const char* added : {"owner", "settings", "steps"})
      stored.push_back(prefix + added);
    EXPECT_THAT(workspace.Names(), testing::UnorderedElementsAreArray(stored))
        << name << " has begun some state anew";
    EXPECT_THAT(workspace.Get(prefix + "steps").ToVector<int64_t>(),
                ElementsAre(3));
    EXPECT_THAT(trainer.parameters(), ElementsAre("w", "b"));
    const double loss = trainer.Step();
    EXPECT_LT(trainer.Step(), loss) << name;
    EXPECT_EQ(trainer.steps(), 5);
  }
}

// Version 0.1 kept the moments of all trainers in one place, with no owner.
TEST(Checkpoint, EachOfTwoTrainersFindsItsStateOfVersion1) {
  Workspace workspace;
  workspace.Feed("doppio/step", Tensor::Of<int64_t>({1}, {4}));
  for (const std::string name : {"p", "q"}) {
    workspace.FeedParameter(name, Tensor::Of<float>({1}, {0}));
    workspace.Feed("doppio/adam/mean/" + name, Tensor::Of<float>({1}, {1}));
    workspace.Feed("doppio/adam/square/" + name, Tensor::Of<float>({1}, {1}));
  }
  for (const std::string name : {"p", "q"}) {
    const NetDef net =
        ParseNet("op { type: 'Sqr' input: '" + name + "' output: 'loss' }");
    Trainer(workspace, net, {.loss = "loss"}).Step();
    // The gradient is 0, so only the stored mean moves it.
    EXPECT_LT(*workspace.Get(name).data<float>(), 0) << name;
  }
}

TEST(Checkpoint, KeepsControlCharactersInNames) {
  const TemporaryFolder folder;
  Workspace saved, loaded;
  saved.FeedParameter("w\033[1m", Tensor::Scalar(1.0));
  SaveCheckpoint(saved, folder / "c.npz");
  LoadCheckpoint(loaded, folder / "c.npz");
  EXPECT_EQ(loaded.Names(), saved.Names());
}

}  // namespace
}  // namespace doppio
