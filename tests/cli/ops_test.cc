#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "doppio/tests/cli/program.h"

namespace doppio {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

using OpsCommand = ProgramTest;

// By their paths within `folder`.
std::map<std::string, std::string> ReferencePages(const std::string& folder) {
  std::map<std::string, std::string> pages = {{"operators.md", ""}};
  for (const auto& file :
       std::filesystem::directory_iterator(folder + "/operators")) {
    pages["operators/" + file.path().filename().string()];
  }
  for (auto& [path, text] : pages)
    text = ReadFile(folder + "/" + path, 1 << 26);
  return pages;
}

TEST_F(OpsCommand, TheManualIsCurrent) {
  Doppio("ops --markdown --output docs");
  EXPECT_TRUE(ReferencePages(folder_ / "docs") ==
              ReferencePages(DOPPIO_SOURCE_DIR "/docs"))
      << "the operators' reference is out of date; run scripts/update-manual";
}

TEST_F(OpsCommand, EachOperatorIsOnOnePage) {
  Doppio("ops --markdown --output docs");
  const auto pages = ReferencePages(folder_ / "docs");
  const auto pages_with = [&](const std::string& name) {
    std::vector<std::string> paths;
    for (const auto& [path, text] : pages) {
      if (text.find("\n## " + name + "\n") != std::string::npos)
        paths.push_back(path);
    }
    return paths;
  };
  for (const auto& op : nlohmann::json::parse(Doppio("ops --json"))) {
    EXPECT_THAT(pages_with(op["name"]),
                ElementsAre(AnyOf(
                    "operators/" + op["family"].get<std::string>() + ".md",
                    "operators/gradients.md")))
        << op["name"];
  }
  EXPECT_THAT(pages_with("StopGradient"), ElementsAre("operators/shape.md"));
  EXPECT_THAT(pages_with("ConvGradient"),
              ElementsAre("operators/gradients.md"));
  EXPECT_THAT(pages_with("FusedConv"), ElementsAre("operators/internal.md"));
  EXPECT_THAT(Doppio("ops --markdown"), HasSubstr("\n## Cholesky\n"));
  EXPECT_THAT(Doppio("ops --output docs", 1), HasSubstr("needs --markdown"));
  EXPECT_THAT(Doppio("ops --markdown --output docs/operators.md", 1),
              HasSubstr("docs/operators.md/operators"));
}

TEST_F(OpsCommand, ListsAllOrShowsOne) {
  EXPECT_THAT(Doppio("ops"),
              AllOf(HasSubstr("# Linear algebra\nCholesky "), HasSubstr("Relu"),
                    Not(HasSubstr("FusedConv"))));
  EXPECT_THAT(Doppio("ops Cholesky"),
              AllOf(HasSubstr("info"), Not(HasSubstr("Relu"))));
  const auto json = nlohmann::json::parse(Doppio("ops Relu --json"));
  ASSERT_EQ(json.size(), 1);
  EXPECT_EQ(json[0]["name"], "Relu");
  EXPECT_EQ(json[0]["family"], "elementwise");
  EXPECT_THAT(Doppio("ops Colesky", 1), HasSubstr("did you mean \"Cholesky\""));
}

}  // namespace
}  // namespace doppio
