// The examples' tokenizers, with vocabularies small enough to follow by eye.

#include <gmock/gmock.h>

#include <sstream>

#include "doppio/examples/sentence_embeddings/word_piece.h"
#include "doppio/examples/text_generation/byte_pairs.h"

namespace {

using testing::ElementsAre;

TEST(WordPiece, TakesTheLongestPiecesOfNormalizedWords) {
  std::istringstream json(R"({
    "ids": {"[CLS]": 1, "[SEP]": 2, "[UNK]": 3, "ca": 4, "cafe": 5, "##s": 6,
            "##f": 7, ",": 8},
    "replacements": {"C": "c", "é": "e", ",": " , "}})");
  const WordPiece tokenizer(json);
  EXPECT_THAT(tokenizer.Encode("Cafés,caf  cafx", 20),
              ElementsAre(1, 5, 6, 8, 4, 7, 3, 2));
  EXPECT_THAT(tokenizer.Encode("ca ca ca", 4), ElementsAre(1, 4, 4, 2));
  EXPECT_THAT(tokenizer.Encode("", 4), ElementsAre(1, 2));
}

TEST(BytePairs, MergesWithinWordsByRank) {
  std::istringstream json(R"({
    "ids": {"a": 0, "b": 1, "s": 2, "Ġ": 3, "1": 4, "'": 5, "Ã": 6, "©": 7,
            "ab": 8, "ba": 9, "Ġa": 10, "11": 11, "'s": 12, "ĠĠ": 13},
    "merges": ["b a", "a b", "Ġ a", "1 1", "' s", "Ġ Ġ"],
    "classes": {"L": "absé", "N": "1", "Z": " "}})");
  const BytePairs tokenizer(json);
  const std::string text = "aba's   aé  11 ";
  std::vector<int64_t> ids;
  tokenizer.Encode(text, ids);
  EXPECT_THAT(ids, ElementsAre(0, 9, 12, 13, 10, 6, 7, 13, 4, 4, 3));
  std::string decoded;
  for (const int64_t id : ids) decoded += tokenizer.Decode(id);
  EXPECT_EQ(decoded, text);
}

}  // namespace
