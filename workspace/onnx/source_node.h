// One ONNX node as its translation sees it, and the table of translations.

#ifndef DOPPIO_WORKSPACE_ONNX_SOURCE_NODE_H_
#define DOPPIO_WORKSPACE_ONNX_SOURCE_NODE_H_

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/workspace/onnx/extent_inference.h"
#include "doppio/workspace/onnx/ranked_ops.h"

namespace doppio::onnx {

namespace file {
class Attribute;
class Graph;
class Node;
}  // namespace file
class TensorReader;

// What the nodes of a graph share.
struct ImportContext {
  int64_t opset;
  TensorReader& tensors;
  ImportedGraph graph;
  // The extents that the file declares, with -1 for those that vary.
  std::map<std::string, Ints> declared;
  // Appends a subgraph's nodes, given its inputs, and returns its outputs.
  std::function<RankedValues(const file::Graph&, const RankedValues&,
                             std::string_view name)>
      translate;
  ExtentInference for_any_inputs{graph, false},
      for_declared_inputs{graph, true};
  ExtentInference for_small_inputs{graph, true, 1},
      for_large_inputs{graph, true, 32};
};

// It notes what is read, so that an input or attribute that a translation does
// not know is refused rather than ignored.
class SourceNode {
 public:
  SourceNode(const file::Node& proto, RankedValues inputs,
             ImportContext& context);

  int64_t opset() const { return context_.opset; }
  ImportedGraph& graph() { return context_.graph; }

  size_t num_inputs() const { return inputs_.size(); }
  // These two do not count as reading.
  const RankedValues& given_inputs() const { return inputs_; }
  void SetInput(size_t i, RankedValue x) { inputs_[i] = x; }
  RankedValue Input(size_t i);
  RankedValue Optional(size_t i);
  RankedValues Inputs();  // At least one.
  // An input that must be a constant or an initializer.
  RankedValue Known(size_t i);
  // The length of an input that is a vector with an element for each axis.
  int Length(size_t i);
  // With kOpen for those that are neither declared nor follow from what is. If
  // only one matters, saying so lets the net take more shapes.
  Ints KnownExtents(size_t input, std::optional<int> axis = {});
  // Of an input with one element, if that follows from extents.
  std::optional<double> KnownElement(size_t input);
  // The same, if it is alike for small and for large inputs. It is no proof.
  std::optional<double> LikelyElement(size_t input);
  // The two inferences that it asks.
  std::array<ExtentInference*, 2> examples() {
    return {&context_.for_small_inputs, &context_.for_large_inputs};
  }
  // As the file declares it.
  std::optional<int> OutputRank(int output) const;

  // Attributes. Without a default they are required.
  bool Has(std::string_view name) const;
  int64_t Int(std::string_view name, std::optional<int64_t> otherwise = {});
  double Float(std::string_view name, std::optional<double> otherwise = {});
  std::string String(std::string_view name);
  // The first choice is the default.
  std::string Choice(std::string_view name,
                     const std::vector<std::string>& choices);
  Ints IntList(std::string_view name, const Ints& otherwise = {});
  std::vector<float> FloatList(std::string_view name);
  std::vector<std::string> StringList(std::string_view name);
  Tensor TensorOf(std::string_view name);
  // Translates a graph attribute where the node stands. It has an output.
  RankedValues Subgraph(std::string_view name, const RankedValues& inputs);
  // The extents that it declares, for a tensor or for those of a sequence.
  std::optional<Ints> SubgraphInput(std::string_view name, int input);
  std::optional<Ints> SubgraphOutput(std::string_view name, int output);
  // For those that cannot change the result.
  void Ignore(std::string_view name) { read_attributes_.emplace(name); }
  // A list that later opsets moved from an attribute to an input, or null.
  RankedValue List(std::string_view name, size_t input);
  // The same, where the values must be known. Empty if there is none.
  Ints KnownList(std::string_view name, size_t input);
  // Whether they are not, because only the run has the input's elements.
  bool Varies(size_t input);

  int num_outputs() const;
  bool Wants(int output) const;

  void EnforceAllRead() const;

 private:
  const file::Attribute* Find(std::string_view name, int type, bool required);

  const file::Node& proto_;
  RankedValues inputs_;
  ImportContext& context_;
  std::vector<bool> read_inputs_;
  std::set<std::string, std::less<>> read_attributes_;
};

// Counts negative axes from the end. Throws if one is out of range or repeated.
int64_t Axis(int64_t axis, int64_t rank);
Ints Axes(Ints axes, int64_t rank);
void EnforceRank(RankedValue x, int least, int most = Shape::kMaxRank);

class Translations {
 public:
  // Gives the node's outputs.
  using Translation = std::function<RankedValues(SourceNode&)>;

  enum Traits : unsigned {
    kExact = 1,      // It takes and gives the types that ONNX says.
    kAnyRank = 2,    // It is right for inputs whose rank varies.
    kSequences = 4,  // It takes sequences too.
  };
  struct Entry {
    Translation translate;
    unsigned traits = 0;
  };

  // A type of another domain begins with it: "com.microsoft.Gelu". It gets
  // narrow inputs widened, and its results are narrowed (narrow_types.h).
  void Add(std::string_view type, Translation translation);
  void Add(std::string_view type,
           std::function<RankedValue(SourceNode&)> translation);
  template <class Function>
  void AddExact(std::string_view type, Function translation) {
    Add(type, std::move(translation));
    Allow(kExact, {type});
  }
  void Allow(unsigned traits, const std::vector<std::string_view>& types);
  std::vector<std::string_view> types() const;
  const Entry* Find(std::string_view type) const;

 private:
  std::map<std::string, Entry, std::less<>> table_;
};

void AddAttention(Translations& table);
void AddClassical(Translations& table);
void AddControlFlow(Translations& table);
void AddEinsum(Translations& table);
void AddElementwise(Translations& table);
void AddIndexing(Translations& table);
void AddNormalization(Translations& table);
void AddPad(Translations& table);
void AddProducts(Translations& table);
void AddQuantized(Translations& table);
void AddRandom(Translations& table);
void AddRecurrent(Translations& table);
void AddReductions(Translations& table);
void AddResize(Translations& table);
void AddRunning(Translations& table);
void AddScatter(Translations& table);
void AddSequences(Translations& table);
void AddShapes(Translations& table);
void AddSignal(Translations& table);
void AddTransformers(Translations& table);
void AddVision(Translations& table);
void AddWindows(Translations& table);

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_SOURCE_NODE_H_
