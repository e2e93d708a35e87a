// SmolLM2's tokenizer: GPT-2's byte-pair encoding, with each digit on its own.

#ifndef DOPPIO_EXAMPLES_TEXT_GENERATION_BYTE_PAIRS_H_
#define DOPPIO_EXAMPLES_TEXT_GENERATION_BYTE_PAIRS_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <istream>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

class BytePairs {
 public:
  // From the JSON that download_smollm2.py writes.
  explicit BytePairs(std::istream& vocabulary) {
    const auto json = nlohmann::json::parse(vocabulary);
    json.at("ids").get_to(ids_);
    for (const auto& [token, id] : ids_) tokens_[id] = token;
    for (const auto& merge : json.at("merges"))
      ranks_.emplace(merge.get<std::string>(), ranks_.size());
    for (const auto& [name, members] : json.at("classes").items()) {
      for (const std::string& c : Characters(members.get<std::string>()))
        classes_[c] = name[0];
    }
    // The vocabulary spells each byte as a printable character.
    for (int byte = 0, spare = 256; byte < 256; ++byte) {
      const bool is_plain =
          byte > 32 && (byte < 127 || byte > 160) && byte != 173;
      const int code = is_plain ? byte : spare++;
      symbols_[byte] = code < 128
                           ? std::string{static_cast<char>(code)}
                           : std::string{static_cast<char>(0xc0 | code >> 6),
                                         static_cast<char>(0x80 | (code & 63))};
    }
  }

  // Of a whole token, such as "<|im_end|>". Encode takes that for plain text.
  int64_t Id(const std::string& token) const { return ids_.at(token); }

  // Appends the tokens of UTF-8 text.
  void Encode(std::string_view text, std::vector<int64_t>& ids) const {
    const std::vector<std::string> characters = Characters(text);
    for (size_t at = 0; at < characters.size();) {
      std::string word;
      for (const size_t end = EndOfWord(characters, at); at < end; ++at)
        word += characters[at];
      for (const std::string& token : Merged(word)) ids.push_back(Id(token));
    }
  }

  // The token's bytes, which may be part of a character.
  std::string Decode(int64_t id) const {
    std::string bytes;
    for (const std::string& symbol : Characters(tokens_.at(id))) {
      bytes += static_cast<char>(std::ranges::find(symbols_, symbol) -
                                 symbols_.begin());
    }
    return bytes;
  }

 private:
  static std::vector<std::string> Characters(std::string_view text) {
    std::vector<std::string> characters;
    for (const char byte : text) {
      if ((byte & 0xc0) != 0x80 || characters.empty())
        characters.emplace_back();
      characters.back() += byte;
    }
    return characters;
  }

  // A word is a digit, a contraction, a run of letters or of other signs that
  // may begin with a space, or the white space up to that space.
  size_t EndOfWord(const std::vector<std::string>& text, size_t start) const {
    // The end of the text counts as a digit, since no run goes past either.
    const auto class_at = [&](size_t i) {
      if (i >= text.size()) return 'N';
      const auto found = classes_.find(text[i]);
      return found == classes_.end() ? '?' : found->second;
    };
    if (class_at(start) == 'N') return start + 1;
    std::string next;
    for (size_t i = start; i < std::min(start + 3, text.size()); ++i)
      next += text[i];
    for (const std::string_view ending :
         {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
      if (next.starts_with(ending)) return start + ending.size();
    }
    size_t end = start + (text[start] == " " && class_at(start + 1) != 'N');
    const char kind = class_at(end);
    while (class_at(end) == kind) ++end;
    return end - (kind == 'Z' && end > start + 1 && class_at(end) != 'N');
  }

  // Joins neighbours, in the order in which the merges were learnt.
  std::vector<std::string> Merged(const std::string& word) const {
    std::vector<std::string> tokens;
    for (const char byte : word) {
      const std::string& symbol = symbols_[static_cast<uint8_t>(byte)];
      if (ids_.contains(symbol)) tokens.push_back(symbol);
    }
    while (true) {
      size_t best = 0, best_rank = ranks_.size();
      for (size_t i = 1; i < tokens.size(); ++i) {
        const auto found = ranks_.find(tokens[i - 1] + " " + tokens[i]);
        if (found == ranks_.end() || found->second >= best_rank) continue;
        best = i;
        best_rank = found->second;
      }
      if (best == 0) return tokens;
      tokens[best - 1] += tokens[best];
      tokens.erase(tokens.begin() + static_cast<ptrdiff_t>(best));
    }
  }

  std::unordered_map<std::string, int64_t> ids_;
  std::unordered_map<int64_t, std::string> tokens_;
  std::unordered_map<std::string, size_t> ranks_;  // Of "left right".
  // Unicode's L, N or Z, for a letter, a number or a space.
  std::unordered_map<std::string, char> classes_;
  std::array<std::string, 256> symbols_;  // By byte.
};

#endif  // DOPPIO_EXAMPLES_TEXT_GENERATION_BYTE_PAIRS_H_
