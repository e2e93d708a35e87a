// Feeds a net from the columns of tables. docs/tables.md has the rules.

#ifndef DOPPIO_WORKSPACE_TRAIN_TABLE_INPUTS_H_
#define DOPPIO_WORKSPACE_TRAIN_TABLE_INPUTS_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/io/column_notes.h"
#include "doppio/workspace/io/column_values.h"
#include "doppio/workspace/train/batches.h"
#include "doppio/workspace/train/loss.h"

namespace doppio::train {

// None if the workspace remembers no table for that input.
std::optional<io::ColumnNotes> NotesOf(const Workspace& workspace,
                                       const std::string& input);

struct TableOptions {
  // Whether this is the data to train on, which may bring new classes.
  bool learns = false;
  // Columns that are no features. By default one named id, Id or ID.
  std::vector<std::string> ids = {};
  int64_t batch_size = 1;
  std::string advice = {};  // Ends the message about an input that is missing.
};

// The workspace and the net must outlive it.
class TableInputs {
 public:
  struct Table {
    Table(const std::string& path, std::string bytes)
        : file(path), cells(std::move(bytes)) {}

    std::string file;
    io::NamedTable cells;
  };
  struct Column {
    const Table* table;
    size_t index;
  };

  // Puts tensors in place of the files that choose columns, and of the tables
  // without a blob's name that supply inputs. Other files stay in `data`.
  TableInputs(const Workspace& workspace, const NetDef& net, Dataset& data,
              TableOptions options);

  bool Supplies(const std::string& input) const;
  // The columns of `ids` that its tables have.
  std::vector<Column> Ids() const;

  // So that the model remembers its columns and classes. Returns a sentence for
  // each input, with what it was given. The net is that of `objective`.
  std::vector<std::string> StoreNotes(Workspace& workspace,
                                      const NetWithLoss& objective) const;

 private:
  struct Input {
    std::string name;
    const Table* table;
    io::NamedTable::Columns columns;
    io::ColumnNotes notes;
    io::ColumnContent content = {};
  };

  const Table& Open(const std::string& file);
  void Add(const std::string& name, const Table& table,
           io::NamedTable::Columns columns, const std::string& type);
  void AddChosen(std::vector<TensorFile>& files);
  void AddByHeader(Dataset& data);
  void AddByName(const Table& table, std::vector<std::string>& wanted);
  void AddRest(const Table& table, std::vector<std::string>& missing);
  bool IsId(const std::string& column) const;
  std::vector<TensorType> FormsOf(const Input& input, int64_t rows) const;
  Tensor Read(Input& input, const TensorType& form) const;

  const Workspace& workspace_;
  const NetDef& net_;
  TableOptions options_;
  std::deque<Table> tables_;
  std::vector<Input> inputs_;
};

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_TABLE_INPUTS_H_
