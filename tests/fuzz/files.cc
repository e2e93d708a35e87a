// The targets that only read. Where one has several parsers, the input's first
// byte chooses among them.

#include <zlib.h>

#include <fstream>
#include <stdexcept>

#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/registry.h"
#include "doppio/operators/kernels/formula/expression.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/tests/fuzz/targets.h"
#include "doppio/tests/temporary_folder.h"
#include "doppio/workspace/inspect/input_types.h"
#include "doppio/workspace/io/argument_text.h"
#include "doppio/workspace/io/column_values.h"
#include "doppio/workspace/io/formats.h"
#include "doppio/workspace/io/minidb.h"
#include "doppio/workspace/train/batches.h"
#include "doppio/workspace/train/checkpoint.h"

namespace doppio::fuzz {
namespace {

using std::string_literals::operator""s;

void Require(bool holds, const char* claim) {
  if (!holds) throw std::logic_error(claim);
}

int TakeChoice(std::string_view& input, int count) {
  DOPPIO_ENFORCE(!input.empty(), "no choice");
  const int choice = static_cast<uint8_t>(input[0]) % count;
  input.remove_prefix(1);
  return choice;
}

enum Format : char { kNpy, kIdx, kNpz, kCheckpoint, kSafetensors, kMinidb };

std::string PathOf(int format) {
  static const TemporaryFolder folder;
  constexpr const char* kNames[] = {"a.npy", "a.idx",         "a.npz",
                                    "b.npz", "a.safetensors", "a.minidb"};
  return folder / kNames[format];
}

void ReadNpyBothWays(const std::string& path) {
  Workspace workspace;
  const std::string refusal = ErrorOf(
      [&] { Batches::Open({{"x", path}}, INT64_MAX, {}).Feed(0, workspace); });
  const Tensor loaded = ReadTensor(path);
  Require(loaded.shape().rank() == 0 || loaded.size() == 0 ||
              (workspace.Has("x") && workspace.Get("x") == loaded),
          "a mapped file equals the loaded one");
}

void ReadTensorFile(std::string_view input) {
  const int format = TakeChoice(input, kMinidb + 1);
  const std::string path = PathOf(format);
  std::ofstream(path) << input;
  Workspace workspace;
  if (format == kNpy) ReadNpyBothWays(path);
  if (format == kIdx) ReadTensor(path);
  if (format == kNpz || format == kSafetensors) ReadTensors(path);
  if (format == kCheckpoint) LoadCheckpoint(workspace, path);
  if (format == kMinidb)
    io::ReadMinidb(path, [](const std::string& name) { return name != "b"; });
}

Inputs TensorFiles() {
  Inputs seeds;
  const auto keep = [&](Format format) {
    seeds.push_back(char{format} + ReadFile(PathOf(format), 1 << 20));
  };
  const Tensor matrix = Tensor::Of<float>({2, 3}, {1, 2, 3, 4, 5, 6});
  for (int i = 0; i < kNumDTypes; ++i) {
    const Tensor tensor = matrix.Cast(static_cast<DType>(i));
    WriteTensor(PathOf(kNpy), tensor);
    keep(kNpy);
    seeds.push_back(seeds.back());
    seeds.back().replace(seeds.back().find("False"), 5, "True ");
    const NamedTensors named = {{"a", tensor}, {"b", Tensor()}};
    for (const Format format : {kNpz, kSafetensors}) {
      if (format == kSafetensors && tensor.dtype() == DType::kComplex128)
        continue;
      WriteTensors(PathOf(format), named);
      keep(format);
    }
    io::WriteMinidb(PathOf(kMinidb), {{"a", tensor}, {"b", {}}, {"c", {}}}, 4);
    keep(kMinidb);
  }
  Workspace workspace;
  workspace.FeedParameter("w", matrix);
  SaveCheckpoint(workspace, PathOf(kCheckpoint));
  keep(kCheckpoint);
  const std::string idx = "\0\0\x0B\2\0\0\0\2\0\0\0\1\1\2\3\4"s;
  seeds.push_back(char{kIdx} + idx);
  gzFile compressed = gzopen(PathOf(kIdx).c_str(), "wb");
  gzfwrite(idx.data(), 1, idx.size(), compressed);
  gzclose(compressed);
  keep(kIdx);
  return seeds;
}

void ReadColumns(std::string_view text) try {
  const io::NamedTable table{std::string(text)};
  std::vector<std::string> classes;
  io::ColumnClasses(table, 0, classes, {.may_add = true});
  Require(std::ssize(classes) <= table.rows(), "each class is in some row");
  io::ColumnNumbers(table, table.Choose(":"), DType::kInt32, false);
} catch (const Error&) {
  // It may still be a table of numbers.
}

void ReadTable(std::string_view text, bool says_commas) {
  ReadColumns(text);
  const Tensor table = io::ParseTable(AsText(text), says_commas);
  Require(table.size() > 0 && table.size() <= std::ssize(text),
          "each cell takes at least a byte");
}

void ReadFormula(std::string_view text) {
  const auto expression = kernels::Expression::Parse(text);
  expression.ToString();
  const std::vector<bool> arrives(expression.results.size(), true);
  if (expression.num_inputs() > 0)
    kernels::GradientOf(expression, 0, arrives).expression.ToString();
}

void ReadText(std::string_view input) {
  switch (const int choice = TakeChoice(input, 6)) {
    case 0:
      return ReadFormula(input);
    case 1:
      ToProto(ParseArgument(DefaultRegistry().Get("Conv").schema, input));
      return;
    case 2:
      inspect::ParseTypes({std::string(input)});
      return;
    case 4:
    case 5:
      return ReadTable(input, choice == 5);
    default:
      const NetDef net = ParseNet(input);
      for (const OperatorDef& def : net.op()) ArgumentsOf(def);
      NetAsText(net);
  }
}

Inputs Texts() {
  return {
      "\0a, b -> a > 0 && !b ? exp(a) * b : -1e-3"s,
      "\0x -> t = tanh(x); min(t, 2) / pow(t, 3), t <= x || t != 1"s,
      "\1pads=[1, 2]",
      "\1order=NHWC",
      "\1alpha=1.5,true",
      "\2X=1x3x28:int64",
      ("\3op { type: 'If' input: ['a'] arg { name: 'n' n { op { arg { name: "
       "'t' t { dims: 1 float_data: 2 } } } } } } # note\r\n"),
      "\5a,b\n1,2.5\n-3e2,nan\n",
      "\4Title\r\n\r\nx;y\r\n1,5;2\r\n3;4\r\n",
      "\4\uFEFF# note\n\"1\"\t\u22122\n3\t+4\u00A0\n",
      "\4 1  2\r 3  4\r",
      "\5|1|2|\n|3|4|\n",
      "\4Title\nx\n1.125\n2.5\n"};
}

}  // namespace

const Target kTensors = {"tensors", ReadTensorFile, TensorFiles};
const Target kText = {"text", ReadText, Texts};

}  // namespace doppio::fuzz
