#include "doppio/workspace/operators/files.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/internal/text.h"
#include "doppio/operators/optimizer/mutex.h"
#include "doppio/workspace/io/minidb.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/operators/families.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace {

using Names = std::vector<std::string>;

struct FileOperator {
  std::string db, db_type, strip_prefix;
  bool absolute_path = false;

  void DescribeFile(Schema& s) {
    s.HasEffects()
        .Arg("db_type", &db_type,
             "minidb or npz. By default, names that end in .npz or "
             ".safetensors give those formats.")
        .Arg("absolute_path", &absolute_path,
             "0 takes even a path that starts with / from the current folder.")
        .Arg("strip_prefix", &strip_prefix,
             "Removed from each name, with all that comes before it.")
        .Arg("db", &db, "The file.");
  }

  std::string PathOf(const std::string& name) const {
    return !absolute_path && name.starts_with('/') ? "." + name : name;
  }

  bool IsNpz(const std::string& path) const {
    DOPPIO_ENFORCE(db_type.empty() || db_type == "minidb" || db_type == "npz",
                   "db_type must be minidb or npz, got \"{}\"", db_type);
    return db_type.empty() ? IsArchive(path) : db_type == "npz";
  }

  std::string Stripped(const std::string& name) const {
    const size_t at = name.find(strip_prefix);
    return at == std::string::npos ? name
                                   : name.substr(at + strip_prefix.size());
  }
};

// What is on the host is not copied.
std::optional<Tensor> ToSave(const Blob& blob, const std::string& name) {
  if (blob.object<optimizer::Mutex>()) return std::nullopt;
  DOPPIO_ENFORCE(blob.is_tensor(), "the blob \"{}\" holds no tensor", name);
  const Tensor& tensor = blob.tensor();
  if (&tensor.memory() != &HostMemory()) return tensor.To(HostMemory());
  return Tensor::Borrow(tensor.dtype(), tensor.shape(),
                        const_cast<void*>(tensor.raw()));
}

struct Save : FileOperator {
  Names blob_name_overrides;
  int64_t chunk_size = -1;

  void Describe(Schema& s) {
    s.Doc("Writes blobs to a minidb or an .npz, whole or not at all.")
        .Input("blobs", "Tensors, and for a minidb also mutexes.",
               kVariadic | kNoGradient);
    DescribeFile(s);
    s.Required()
        .Arg("blob_name_overrides", &blob_name_overrides,
             "The blobs' names in the file.")
        .Arg("chunk_size", &chunk_size,
             "The most elements in a minidb's record. -1 stands for a million, "
             "and 0 for as many as fit.");
  }

  void RunOnBlobs(const BlobOperands& operands) const {
    const size_t count = operands.inputs.size();
    DOPPIO_ENFORCE(
        blob_name_overrides.empty() || blob_name_overrides.size() == count,
        "blob_name_overrides has {} names for {} blobs",
        blob_name_overrides.size(), count);
    DOPPIO_ENFORCE(chunk_size >= -1, "chunk_size must be at least -1, got {}",
                   chunk_size);
    io::SavedBlobs blobs;
    for (size_t i = 0; i < count; ++i) {
      const std::string& own = operands.input_names[i];
      DOPPIO_ENFORCE(operands.inputs[i], "input {} has no name", i);
      const std::string name =
          blob_name_overrides.empty() ? Stripped(own) : blob_name_overrides[i];
      DOPPIO_ENFORCE(
          blobs.emplace(name, ToSave(*operands.inputs[i], own)).second,
          "two blobs would be saved as \"{}\"", name);
    }
    const std::string path = PathOf(db);
    if (!IsNpz(path)) {
      return io::WriteMinidb(path, blobs,
                             chunk_size < 0 ? 1'000'000
                             : chunk_size > 0
                                 ? chunk_size
                                 : std::numeric_limits<int64_t>::max());
    }
    NamedTensors tensors;
    for (auto& [name, tensor] : blobs) {
      DOPPIO_ENFORCE(tensor, "an .npz cannot hold the mutex \"{}\"", name);
      tensors.emplace_back(name, std::move(*tensor));
    }
    WriteTensors(path, tensors);
  }
};

struct Load : FileOperator {
  Names dbs, source_blob_names;
  std::string add_prefix;
  bool load_all = false, allow_incomplete = false, keep_device = false;

  void Describe(Schema& s) {
    s.Doc(
         "Reads blobs from a minidb or an .npz. If that fails, no blob "
         "changes.")
        .Output("blobs", "", kVariadic | kOptional | kNoGradient);
    DescribeFile(s);
    s.Arg("dbs", &dbs, "Several files, in place of db.")
        .Arg("add_prefix", &add_prefix, "Put before each name.")
        .Arg("source_blob_names", &source_blob_names,
             "The outputs' names in the file.")
        .Arg("load_all", &load_all, "Reads every blob, and needs no outputs.")
        .Arg("allow_incomplete", &allow_incomplete,
             "An output that the file lacks stays as it is.")
        .Arg("keep_device", &keep_device,
             "No effect: a net moves each blob to where it needs it.");
  }

  // Those that are wanted, by their new names. `seen` gets all names.
  io::SavedBlobs Read(const std::set<std::string>& wanted,
                      std::set<std::string>& seen) const {
    const auto is_wanted = [&](const std::string& stored) {
      return wanted.contains(*seen.insert(Renamed(stored)).first) || load_all;
    };
    io::SavedBlobs blobs;
    const auto add = [&](const std::string& name, std::optional<Tensor> blob) {
      DOPPIO_ENFORCE(blobs.emplace(Renamed(name), std::move(blob)).second,
                     "two blobs would be loaded as \"{}\"", Renamed(name));
    };
    for (const std::string& path : Paths()) {
      if (IsNpz(path)) {
        for (auto& [name, tensor] : ReadTensors(path)) {
          if (is_wanted(name)) add(name, std::move(tensor));
        }
      } else {
        for (auto& [name, blob] : io::ReadMinidb(path, is_wanted)) {
          add(name, std::move(blob));
        }
      }
    }
    return blobs;
  }

  void RunOnBlobs(const BlobOperands& operands) const {
    const Names outputs(operands.output_names.begin(),
                        operands.output_names.end());
    const Names& sources =
        source_blob_names.empty() ? outputs : source_blob_names;
    DOPPIO_ENFORCE(load_all || !outputs.empty(),
                   "it needs outputs, or load_all");
    DOPPIO_ENFORCE(sources.size() == outputs.size(),
                   "source_blob_names has {} names for {} outputs",
                   sources.size(), outputs.size());
    std::map<std::string, std::string> targets;
    std::set<std::string> wanted, seen;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].empty()) continue;
      DOPPIO_ENFORCE(wanted.insert(sources[i]).second,
                     "source_blob_names has \"{}\" twice", sources[i]);
      targets[sources[i]] = outputs[i];
    }
    io::SavedBlobs blobs = Read(wanted, seen);
    for (const std::string& name : wanted) {
      DOPPIO_ENFORCE(allow_incomplete || blobs.contains(name),
                     "{} has no blob \"{}\"{}", Join(Paths()), name,
                     Suggestion(name, {seen.begin(), seen.end()}));
    }
    for (auto& [name, tensor] : blobs) {
      Blob& blob = operands.workspace->MutableBlob(
          targets.try_emplace(name, name).first->second);
      if (tensor) {
        blob.mutable_tensor() = std::move(*tensor);
      } else {
        blob.SetObject(std::make_shared<optimizer::Mutex>());
      }
    }
  }

  std::string Renamed(const std::string& name) const {
    return add_prefix + Stripped(name);
  }

  Names Paths() const {
    DOPPIO_ENFORCE(db.empty() != dbs.empty(), "give either db or dbs");
    Names paths = db.empty() ? dbs : Names{db};
    for (std::string& path : paths) path = PathOf(path);
    return paths;
  }
};

}  // namespace

void RegisterFiles(Registry& r) {
  r.Add<Save>("Save");
  r.Add<Load>("Load");
}

Registry WithFileOperators(const Registry& registry) {
  Registry files, result = registry;
  RegisterFiles(files);
  for (const std::string& name : files.Names()) result.Replace(files.Get(name));
  return result;
}

Registry WithoutFileOperators(const Registry& registry,
                              std::string_view how_to_allow) {
  Registry files, result = registry;
  RegisterFiles(files);
  for (const std::string& name : files.Names()) {
    // Each use of an operator starts by cloning the prototype, as does the
    // check of a net. Here the prototype is the advice, and cloning fails.
    OperatorKind refused = files.Get(name);
    refused.prototype = std::make_shared<std::string>(how_to_allow);
    refused.clone = [](const void* advice) -> OperatorObject {
      Fail(
          "Save and Load are off, since they let a net read or replace any "
          "file; if you trust this net, {}",
          *static_cast<const std::string*>(advice));
    };
    result.Replace(std::move(refused));
  }
  return result;
}

}  // namespace doppio
