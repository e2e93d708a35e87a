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
    const std::vector<std::string> stored = workspace.Names();
    TrainingOptions options = {.loss = "loss", .optimizer = optimizer};
    if (optimizer == Optimizer::kSgd) options.momentum = 0.9;
    Trainer trainer(workspace, ReadNet(folder + "net.pbtxt"), options);
    EXPECT_EQ(workspace.Names(), stored)
        << name << " has begun some state anew";
    EXPECT_THAT(trainer.parameters(), ElementsAre("w", "b"));
    const double loss = trainer.Step();
    EXPECT_LT(trainer.Step(), loss) << name;
    EXPECT_EQ(trainer.steps(), 5);
  }
}

}  // namespace
}  // namespace doppio
