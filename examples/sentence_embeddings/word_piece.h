// BERT's tokenizer.

#ifndef DOPPIO_EXAMPLES_SENTENCE_EMBEDDINGS_WORD_PIECE_H_
#define DOPPIO_EXAMPLES_SENTENCE_EMBEDDINGS_WORD_PIECE_H_

#include <algorithm>
#include <cstdint>
#include <istream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

class WordPiece {
 public:
  // From the JSON that download_minilm.py writes.
  explicit WordPiece(std::istream& vocabulary) {
    const auto json = nlohmann::json::parse(vocabulary);
    json.at("ids").get_to(ids_);
    json.at("replacements").get_to(replacements_);
  }

  // Of UTF-8 text, between [CLS] and [SEP]. What exceeds `most` is cut off.
  std::vector<int64_t> Encode(const std::string& text, size_t most) const {
    std::vector<int64_t> ids = {ids_.at("[CLS]")};
    std::istringstream words(Normalized(text));
    for (std::string word; words >> word;) {
      for (const int64_t id : Pieces(word)) ids.push_back(id);
    }
    ids.resize(std::min(ids.size(), most - 1));
    ids.push_back(ids_.at("[SEP]"));
    return ids;
  }

 private:
  static bool StartsCharacter(char byte) { return (byte & 0xc0) != 0x80; }

  std::string Normalized(const std::string& text) const {
    std::string result;
    for (auto at = text.begin(); at != text.end();) {
      const auto next = std::find_if(at + 1, text.end(), StartsCharacter);
      const std::string character(at, next);
      const auto found = replacements_.find(character);
      result += found == replacements_.end() ? character : found->second;
      at = next;
    }
    return result;
  }

  // Each is the longest that the vocabulary has.
  std::vector<int64_t> Pieces(const std::string& word) const {
    constexpr int kLongestWord = 100;
    if (std::ranges::count_if(word, StartsCharacter) > kLongestWord)
      return {ids_.at("[UNK]")};
    std::vector<int64_t> pieces;
    for (size_t start = 0, end = word.size(); start < word.size();) {
      if (end == start) return {ids_.at("[UNK]")};
      const auto found =
          ids_.find((start > 0 ? "##" : "") + word.substr(start, end - start));
      if (found == ids_.end()) {
        --end;
        continue;
      }
      pieces.push_back(found->second);
      start = end;
      end = word.size();
    }
    return pieces;
  }

  std::unordered_map<std::string, int64_t> ids_;
  std::unordered_map<std::string, std::string> replacements_;  // By character.
};

#endif  // DOPPIO_EXAMPLES_SENTENCE_EMBEDDINGS_WORD_PIECE_H_
