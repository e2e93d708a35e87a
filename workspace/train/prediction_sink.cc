#include "doppio/workspace/train/prediction_sink.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/io/formats.h"
#include "doppio/workspace/io/table_cells.h"

namespace doppio::train {
namespace {

using Fields = std::vector<PredictedField>;
using WriteBytes = std::function<void(std::string_view)>;

int64_t WidthOf(const PredictedField& field) {
  return field.text.empty() ? field.tensor.shape().From(1).size() : 1;
}

std::string_view FirstRowsOf(const Tensor& tensor, int64_t rows) {
  return io::NpyElements(tensor).substr(
      0, tensor.bytes() / tensor.shape()[0] * rows);
}

std::string ColumnName(const PredictedField& field, int64_t column) {
  if (WidthOf(field) == 1) return field.name;
  return field.name + "_" +
         (column < std::ssize(field.classes) ? field.classes[column]
                                             : std::to_string(column));
}

// The row -1 is the header.
std::string CellOf(const PredictedField& field, int64_t row, int64_t column,
                   int64_t width) {
  if (row < 0) return io::CsvCell(ColumnName(field, column));
  if (!field.text.empty()) return io::CsvCell(field.text[row]);
  const std::string number =
      io::ElementAsText(field.tensor, row * width + column);
  return IsComplex(field.tensor.dtype()) ? io::CsvCell(number) : number;
}

AppendBatch AsTable(char separator, const WriteBytes& write) {
  return [=, first = -1](const Fields& fields, int64_t rows) mutable {
    std::string text;
    for (int64_t row = std::exchange(first, 0); row < rows; ++row) {
      const size_t start = text.size();
      for (const PredictedField& field : fields) {
        for (int64_t i = 0, width = WidthOf(field); i < width; ++i)
          text += CellOf(field, row, i, width) + separator;
      }
      if (text.size() > start) text.pop_back();
      text += '\n';
    }
    write(text);
  };
}

AppendBatch AsNpy(int64_t all_rows, const WriteBytes& write) {
  return [=, is_first = true](const Fields& fields, int64_t rows) mutable {
    Tensor widened;
    const Tensor& array = io::ForNumPy(fields.back().tensor, widened);
    if (std::exchange(is_first, false))
      write(io::NpyHeader({array.dtype(), array.shape().With(0, all_rows)}));
    write(FirstRowsOf(array, rows));
  };
}

AppendBatch Into(Predictions& all) {
  return [&all, done = int64_t{0}](const Fields& fields, int64_t rows) mutable {
    size_t texts = 0, tensors = 0;
    for (const auto& [name, text, part, classes] : fields) {
      if (!text.empty()) {
        if (done == 0) all.text.push_back({name, {}});
        std::vector<std::string>& cells = all.text[texts++].second;
        cells.insert(cells.end(), text.begin(), text.end());
        continue;
      }
      if (done == 0) {
        all.tensors.emplace_back(
            name, Tensor(part.dtype(), part.shape().With(0, all.rows)));
      }
      Tensor& whole = all.tensors[tensors++].second;
      std::ranges::copy(
          FirstRowsOf(part, rows),
          static_cast<char*>(whole.raw()) + whole.bytes() / all.rows * done);
    }
    done += rows;
  };
}

// ReplaceFile, in pieces. The errors of `fill` are not about this file.
void StreamToFile(const std::string& path,
                  const std::function<void(const WriteBytes&)>& fill) {
  struct FillError {
    Error error;
  };
  const auto enforce = [](bool is_written) {
    DOPPIO_ENFORCE(is_written, ErrorCode::kFile, "cannot write the file: {}",
                   std::strerror(errno));
  };
  try {
    ReplaceFile(path, [&](const std::string& temporary) {
      const auto close = [](FILE* open) { std::fclose(open); };
      std::unique_ptr<FILE, decltype(close)> file(
          std::fopen(temporary.c_str(), "we"));
      enforce(file != nullptr);
      try {
        fill([&](std::string_view bytes) {
          enforce(std::fwrite(bytes.data(), 1, bytes.size(), file.get()) ==
                  bytes.size());
        });
      } catch (const Error& error) {
        if (std::ferror(file.get())) throw;
        throw FillError{error};
      }
      enforce(std::fclose(file.release()) == 0);
    });
  } catch (const FillError& other) {
    throw Error(other.error);
  }
}

}  // namespace

void CheckPredictionFormat(const std::string& path) {
  const std::string extension = Extension(path);
  DOPPIO_ENFORCE(path.empty() || IsArchive(path) || extension == ".npy" ||
                     extension == ".csv" || extension == ".tsv",
                 "{} must end in .csv, .tsv, .npy, .npz or .safetensors", path);
}

Predictions Deliver(const PredictOptions& options, int64_t rows,
                    const std::function<void(const AppendBatch&)>& produce) {
  const std::string& path = options.output;
  Predictions predictions = {rows};
  if (path.empty()) {
    produce(options.on_csv ? AsTable(',', options.on_csv) : Into(predictions));
  } else if (IsArchive(path)) {
    Predictions all = {rows};
    produce(Into(all));
    WriteTensors(path, all.tensors);
  } else {
    StreamToFile(path, [&](const WriteBytes& write) {
      const std::string extension = Extension(path);
      produce(extension == ".npy"
                  ? AsNpy(rows, write)
                  : AsTable(extension == ".tsv" ? '\t' : ',', write));
    });
  }
  return predictions;
}

}  // namespace doppio::train
