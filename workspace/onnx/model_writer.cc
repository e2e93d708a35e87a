#include "doppio/workspace/onnx/model_writer.h"

#include <google/protobuf/io/coded_stream.h>

#include <deque>
#include <filesystem>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"

namespace doppio::onnx {
namespace {

// What comes before the bytes of a string or a message.
std::string FieldHeader(int number, uint64_t length) {
  using google::protobuf::io::CodedOutputStream;
  uint8_t bytes[16];
  return {bytes, CodedOutputStream::WriteVarint64ToArray(
                     length, CodedOutputStream::WriteVarint32ToArray(
                                 number << 3 | 2, bytes))};
}

// Never a file that exists, since the old model may need that until the new one
// has taken its place.
std::string NewDataPath(const std::string& path) {
  std::string data = path + ".data";
  for (int n = 2; std::filesystem::exists(data); ++n)
    data = fmt::format("{}.{}.data", path, n);
  return data;
}

void WriteExternalData(const std::string& path, file::Graph& graph,
                       Elements& elements) {
  const std::string data = NewDataPath(path);
  std::vector<std::string_view> pieces;
  size_t offset = 0;
  for (file::Tensor& proto : *graph.mutable_initializer()) {
    const auto found = elements.find(&proto);
    // Runtimes want extents and other small tensors in the model itself.
    if (found == elements.end() || found->second.size() < 1024) continue;
    const auto add = [&](const char* key, const std::string& value) {
      proto.add_external_data()->set_key(key);
      proto.mutable_external_data()->rbegin()->set_value(value);
    };
    proto.set_data_location(1);
    add("location", std::filesystem::path(data).filename());
    add("offset", std::to_string(offset));
    add("length", std::to_string(found->second.size()));
    offset += pieces.emplace_back(found->second).size();
    elements.erase(found);
  }
  WriteFile(data, pieces);
}

}  // namespace

void WriteModel(const std::string& path, file::Model& model,
                const Elements& given, int64_t most_bytes) {
  Elements elements = given;
  constexpr size_t kHeaders = 32;  // More than a tensor's two need.
  size_t bound = model.ByteSizeLong() + kHeaders;
  for (const auto& [proto, bytes] : elements) bound += bytes.size() + kHeaders;
  file::Graph& graph = *model.mutable_graph();
  if (bound > static_cast<size_t>(most_bytes))
    WriteExternalData(path, graph, elements);
  DOPPIO_ENFORCE(model.ByteSizeLong() <= INT_MAX,
                 "{}: the model's nodes and subgraphs pass ONNX's 2 GB", path);

  std::deque<std::string> headers;
  std::vector<std::string_view> pieces(2);
  for (const file::Tensor& proto : graph.initializer()) {
    const auto found = elements.find(&proto);
    std::string fields = proto.SerializeAsString();
    std::string_view raw;
    if (found != elements.end()) {
      raw = found->second;
      fields += FieldHeader(file::Tensor::kRawDataFieldNumber, raw.size());
    }
    pieces.push_back(
        headers.emplace_back(FieldHeader(file::Graph::kInitializerFieldNumber,
                                         fields.size() + raw.size()) +
                             fields));
    pieces.push_back(raw);
  }
  graph.clear_initializer();
  pieces[1] = headers.emplace_back(graph.SerializeAsString());
  size_t graph_bytes = 0;
  for (const std::string_view piece : pieces) graph_bytes += piece.size();
  model.clear_graph();
  pieces[0] = headers.emplace_back(
      model.SerializeAsString() +
      FieldHeader(file::Model::kGraphFieldNumber, graph_bytes));
  WriteFile(path, pieces);
}

}  // namespace doppio::onnx
