// Writes ONNX nodes, and keeps what is known of each value.

#ifndef DOPPIO_WORKSPACE_EXPORT_WRITER_H_
#define DOPPIO_WORKSPACE_EXPORT_WRITER_H_

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/argument.h"
#include "doppio/core/tensor.h"
#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio::exporter {

namespace file = onnx::file;
using Ints = std::vector<int64_t>;

// An extent is a number, or else open. Each open extent has a code of its own
// below kUnknown, by which the writer can compute it in the model. So equal
// codes are equal extents, and arithmetic needs no case for those that vary.
inline constexpr int64_t kUnknown = -(int64_t{1} << 62);
constexpr bool IsOpen(int64_t extent) { return extent <= kUnknown; }
// A number from a net, raised so that it is not taken for a code.
constexpr int64_t AsLiteral(int64_t number) {
  return IsOpen(number) ? kUnknown + 1 : number;
}
bool AnyOpen(const Ints& extents);

class OnnxWriter;

struct OnnxValue {
  int64_t rank() const { return std::ssize(dims); }
  // A negative axis counts from the end. These throw if there is none such.
  int64_t Axis(int64_t axis) const;
  int64_t dim(int64_t axis) const { return dims[Axis(axis)]; }
  // The extents before an axis, and from it on. It may be the rank.
  Ints First(int64_t axis) const;
  Ints From(int64_t axis) const;

  OnnxWriter* writer;
  std::string name;
  DType dtype;
  Ints dims;
  // Null unless it is an initializer.
  std::shared_ptr<const Tensor> constant = nullptr;
  // Of a short list of integers, such as a shape: an extent or kUnknown for
  // each. Otherwise empty.
  Ints elements = {};
};
// It lives as long as its writer. Null is an input or an output left out.
using Ref = const OnnxValue*;
using Refs = std::vector<Ref>;
using Attributes = std::initializer_list<Argument>;

class OnnxWriter {
 public:
  static constexpr int64_t kOpset = 20, kIrVersion = 9;
  // Longer lists of integers are not followed element by element.
  static constexpr int64_t kLongestList = 64;

  // Nodes go into `graph`, which must outlive it. The `reserved` names are left
  // for the model's inputs and outputs.
  OnnxWriter(file::Graph& graph, std::set<std::string> reserved);

  // A value that is yet to be written. Each kUnknown gets a code.
  Ref NewValue(DType dtype, Ints dims, std::string name = "");
  // Equal small ones without a name are stored once.
  Ref Constant(Tensor tensor, const std::string& name = "");
  Ref Scalar(DType dtype, double value);
  // An int64 vector of extents.
  Ref List(const Ints& extents);
  // x, of which these elements are known. It is a constant if all are.
  Ref WithElements(Ref x, Ints elements);
  // x, which is known to have these extents.
  Ref WithDims(Ref x, const Shape& dims);
  // The elements of a list of integers, each with a code if it is not known.
  Ints ElementsOf(Ref list);

  file::Node& Append(std::string_view type, const Refs& inputs,
                     const Refs& outputs, Attributes attributes = {});
  Ref Op(std::string_view type, std::initializer_list<Ref> inputs, DType dtype,
         const Ints& dims, Attributes attributes = {});

  // Arithmetic on extents: one of + - * / %, or < and > for the least and the
  // greatest. Division rounds towards zero.
  int64_t Extent(int64_t a, char operation, int64_t b);
  int64_t Product(const Ints& extents);

  // Sends the nodes that follow into another graph, and returns the last one.
  file::Graph* Redirect(file::Graph* graph);
  // The code of the next open extent. Later codes are lower.
  int64_t next_code() const { return kUnknown - 1 - std::ssize(sources_); }

  std::string UniqueName(const std::string& hint);
  // Begins the names of new values.
  void set_prefix(std::string prefix) { prefix_ = std::move(prefix); }

  // Adds a graph's input or output. `labels` name open extents, by code.
  static void Declare(Ref value, file::ValueInfo& port,
                      const std::map<int64_t, std::string>& labels = {});

  // Drops the nodes that the graph's outputs do not need, and stores the
  // constants that the others read. Nothing may be written afterwards.
  void Finish();

 private:
  // An open extent is an axis of a value, or an element of a list.
  struct Source {
    Ref value;
    int64_t index;
    bool is_axis;
  };

  int64_t NewCode(Source source);
  Ref ListOfOne(int64_t code);

  file::Graph* graph_;
  std::deque<OnnxValue> values_;
  std::vector<Source> sources_;
  Refs constants_;
  std::map<std::string, Ref> small_constants_;  // By type and bytes.
  std::set<std::string> names_;
  std::string prefix_;
};

// An attribute of a node. The caller sets its value.
enum class AttributeType { kFloat = 1, kInt, kString, kTensor, kGraph };
file::Attribute& AddAttribute(file::Node& node, std::string_view name,
                              AttributeType type, bool is_list = false);

}  // namespace doppio::exporter

#endif  // DOPPIO_WORKSPACE_EXPORT_WRITER_H_
