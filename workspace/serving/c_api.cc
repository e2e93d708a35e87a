#include "doppio/workspace/c_api.h"

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <shared_mutex>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/fair_mutex.h"
#include "doppio/core/sys/fork_guard.h"
#include "doppio/core/sys/thread_pool.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/operators/files.h"
#include "doppio/workspace/predictor.h"
#include "doppio/workspace/train/checkpoint.h"
#include "doppio/workspace/train/option_names.h"
#include "doppio/workspace/train/trainer.h"

struct doppio_model {
  int threads = 1;
  doppio::Registry registry;
  doppio::Workspace workspace{registry};
  doppio::NetDef net;
  std::vector<std::string> data;  // What the net reads beside its weights.
  // One for each combination of names that has been asked for.
  std::list<doppio::Predictor> predictors;
  std::optional<doppio::TrainingOptions> training;
  std::optional<doppio::Trainer> trainer;
  doppio::FairMutex mutex;
};

namespace doppio {
namespace {

static_assert(DOPPIO_MAX_RANK == Shape::kMaxRank);
static_assert(DOPPIO_COMPLEX64 == static_cast<int>(DType::kComplex64) &&
              DOPPIO_INT32 == static_cast<int>(DType::kInt32) &&
              DOPPIO_BOOL == static_cast<int>(DType::kBool));
static_assert(DOPPIO_ERROR_INVALID == static_cast<int>(ErrorCode::kInvalid));
static_assert(DOPPIO_ERROR_NOT_FOUND == static_cast<int>(ErrorCode::kNotFound));
static_assert(DOPPIO_ERROR_FILE == static_cast<int>(ErrorCode::kFile));
static_assert(DOPPIO_ERROR_OUT_OF_MEMORY ==
              static_cast<int>(ErrorCode::kOutOfMemory));
static_assert(DOPPIO_ERROR_NOT_FINITE ==
              static_cast<int>(ErrorCode::kNotFinite));
static_assert(DOPPIO_ERROR_SINGULAR == static_cast<int>(ErrorCode::kSingular));
static_assert(DOPPIO_ERROR_OUT_OF_RANGE ==
              static_cast<int>(ErrorCode::kOutOfRange));
static_assert(DOPPIO_ERROR_NO_GRADIENT ==
              static_cast<int>(ErrorCode::kNoGradient));

using Descriptions = std::span<const doppio_tensor>;

thread_local std::string last_message;
thread_local const char* last_error = "";
thread_local int last_code = 0;

template <class Body>
int Guarded(const Body& body) noexcept {
  try {
    try {
      body();
      return 0;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      last_message = error.what();
      last_error = last_message.c_str();
      const auto* ours = dynamic_cast<const Error*>(&error);
      last_code = ours ? static_cast<int>(ours->code()) : DOPPIO_ERROR_INVALID;
    }
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    last_code = DOPPIO_ERROR_OUT_OF_MEMORY;
  } catch (...) {
    last_error = "an operator threw something that is no std::exception";
    last_code = DOPPIO_ERROR_INVALID;
  }
  return -1;
}

template <class T>
T* NotNull(T* pointer, std::string_view name) {
  DOPPIO_ENFORCE(pointer, "{} is NULL", name);
  return pointer;
}

template <template <class> class Lock>
struct Turn {
  explicit Turn(doppio_model* model)
      : lock(NotNull(model, "the model")->mutex) {}

  Lock<FairMutex> lock;
  ForkGuard guard;
};

struct CallbackPool : ThreadPool {
  void Run(int count, Task task, void* data) override {
    run(pool, count, task, data);
  }

  void (*run)(void*, int, doppio_task, void*) = nullptr;
  void* pool = nullptr;
};

enum class FileOperators { kRefused, kAllowed };

template <class Load>
doppio_model* NewModel(int threads, FileOperators files, const Load& load) {
  doppio_model* result = nullptr;
  Guarded([&] {
    const ForkGuard guard;
    auto model = std::make_unique<doppio_model>();
    model->registry =
        files == FileOperators::kAllowed
            ? WithFileOperators(DefaultRegistry())
            : WithoutFileOperators(
                  DefaultRegistry(),
                  "load it with doppio_load_with_file_operators or "
                  "doppio_load_bytes_with_file_operators");
    model->threads = threads;
    model->net = load(model->workspace);
    for (const std::string& name : BlobsRead(model->net)) {
      if (!model->workspace.Has(name)) model->data.push_back(name);
    }
    // Reports the net's mistakes now.
    const Predictor trial(model->workspace, model->net, {.threads = threads});
    result = model.release();
  });
  return result;
}

std::string_view BytesAt(const void* data, size_t size, std::string_view name) {
  if (size == 0) return {};
  return {static_cast<const char*>(NotNull(data, name)), size};
}

doppio_model* ModelFromFiles(const char* net_path, const char* weights_path,
                             int threads, FileOperators files) {
  return NewModel(threads, files, [&](Workspace& workspace) {
    return LoadModel(workspace, NotNull(net_path, "net_path"),
                     weights_path ? weights_path : "");
  });
}

doppio_model* ModelFromBytes(const void* net, size_t net_size,
                             const void* weights, size_t weights_size,
                             int threads, FileOperators files) {
  return NewModel(threads, files, [&](Workspace& workspace) {
    return LoadModelFromBytes(workspace, BytesAt(net, net_size, "net"),
                              BytesAt(weights, weights_size, "weights"));
  });
}

Descriptions Listed(const doppio_tensor* tensors, size_t count) {
  DOPPIO_ENFORCE(tensors || count == 0, "a list of {} tensors is NULL", count);
  for (size_t i = 0; i < count; ++i)
    NotNull(tensors[i].name, "a tensor's name");
  return {tensors, count};
}

Tensor Borrowed(const doppio_tensor& t) {
  return InContext(t.name, [&] {
    DOPPIO_ENFORCE(t.dtype >= 0 && t.dtype < kNumDTypes, "{} is no dtype",
                   t.dtype);
    DOPPIO_ENFORCE(t.rank >= 0 && t.rank <= DOPPIO_MAX_RANK,
                   "the rank must be from 0 to {}, got {}", DOPPIO_MAX_RANK,
                   t.rank);
    const Shape shape(std::span<const int64_t>(t.shape, t.rank));
    DOPPIO_ENFORCE(t.data || shape.size() == 0, "the data of {} is NULL",
                   shape);
    return Tensor::Borrow(static_cast<DType>(t.dtype), shape, t.data);
  });
}

const Predictor* FindPredictor(const doppio_model& model, Descriptions inputs,
                               Descriptions outputs) {
  const auto are = [](const auto& names, Descriptions tensors) {
    return std::ranges::equal(names, tensors, {}, {}, [](const auto& tensor) {
      return std::string_view(tensor.name);
    });
  };
  for (const Predictor& p : model.predictors) {
    if (are(p.inputs(), inputs) && are(p.outputs(), outputs)) return &p;
  }
  return nullptr;
}

void AddPredictor(doppio_model& model, Descriptions inputs,
                  Descriptions outputs) {
  if (FindPredictor(model, inputs, outputs)) return;
  PredictorOptions options = {.threads = model.threads};
  for (const doppio_tensor& t : inputs) options.inputs.emplace_back(t.name);
  for (const doppio_tensor& t : outputs) options.outputs.emplace_back(t.name);
  Predictor predictor(model.workspace, model.net, options);
  DOPPIO_ENFORCE(predictor.inputs() == options.inputs,
                 "the inputs are [{}], got none", Join(predictor.inputs()));
  model.predictors.push_back(std::move(predictor));
}

void DeliverOrDescribe(const Tensor& result, doppio_tensor& output) {
  if (!output.data) {
    output.dtype = static_cast<int32_t>(result.dtype());
    output.rank = result.shape().rank();
    std::ranges::copy(result.shape(), output.shape);
    return;
  }
  Tensor buffer = Borrowed(output);
  DOPPIO_ENFORCE(result.type() == buffer.type(),
                 "the output \"{}\" is {}, but its buffer is {}", output.name,
                 result.type().ToString(), buffer.type().ToString());
  CopyBytes(HostMemory(), result.raw(), HostMemory(), buffer.raw(),
            buffer.bytes());
}

// Each thread keeps their capacity, so that a prediction allocates nothing. A
// call takes them away, since a host's pool may start another on this thread.
struct BorrowedLists {
  BorrowedLists() { Swap(); }
  ~BorrowedLists() {
    inputs.clear();
    outputs.clear();
    Swap();
  }
  BorrowedLists(const BorrowedLists&) = delete;
  BorrowedLists& operator=(const BorrowedLists&) = delete;

  void Swap() {
    thread_local std::vector<Tensor> spare_inputs, spare_outputs;
    inputs.swap(spare_inputs);
    outputs.swap(spare_outputs);
  }

  std::vector<Tensor> inputs, outputs;
};

void Predict(doppio_model* model, Descriptions inputs,
             std::span<doppio_tensor> outputs) {
  DOPPIO_ENFORCE(!outputs.empty(), "no output is asked for");
  std::optional<Turn<std::shared_lock>> shared(model);
  const Predictor* predictor = FindPredictor(*model, inputs, outputs);
  if (!predictor) {
    shared.reset();
    {
      const Turn<std::unique_lock> alone(model);
      AddPredictor(*model, inputs, outputs);
    }
    return Predict(model, inputs, outputs);
  }
  BorrowedLists lists;
  for (const doppio_tensor& t : inputs) lists.inputs.push_back(Borrowed(t));
  if (std::ranges::all_of(outputs, &doppio_tensor::data)) {
    for (const doppio_tensor& t : outputs) lists.outputs.push_back(Borrowed(t));
    return predictor->Run(lists.inputs, lists.outputs);
  }
  const std::vector<Tensor> results = predictor->Run(lists.inputs);
  for (size_t i = 0; i < results.size(); ++i)
    DeliverOrDescribe(results[i], outputs[i]);
}

void StartTraining(doppio_model& model, TrainingOptions options) {
  model.trainer.reset();
  model.training.reset();
  for (const std::string& name : model.workspace.Names()) {
    if (name.starts_with("doppio/")) model.workspace.MutableBlob(name).Clear();
  }
  // K-FAC must see a batch first.
  if (options.optimizer != Optimizer::kKfac)
    model.trainer.emplace(model.workspace, model.net, options);
  model.training = std::move(options);
}

double TrainStep(doppio_model& model, Descriptions batch) {
  DOPPIO_ENFORCE(model.training, "call doppio_start_training first");
  // A blob that this batch lacks must not be read from the last one.
  for (const std::string& name : model.data) {
    if (std::ranges::none_of(batch, [&](auto& t) { return name == t.name; }))
      model.workspace.MutableBlob(name).Clear();
  }
  for (const doppio_tensor& description : batch) {
    const std::string_view name = description.name;
    DOPPIO_ENFORCE(std::ranges::count(model.data, name) > 0,
                   ErrorCode::kNotFound, "the net has no input \"{}\"{}", name,
                   Suggestion(name, model.data));
    const Tensor tensor = Borrowed(description);
    model.workspace.Feed(name, tensor);
  }
  if (!model.trainer)
    model.trainer.emplace(model.workspace, model.net, *model.training);
  return model.trainer->Step();
}

}  // namespace
}  // namespace doppio

const char* doppio_last_error() { return doppio::last_error; }

int doppio_last_error_code() { return doppio::last_code; }

void doppio_set_thread_pool(void (*run)(void*, int, doppio_task, void*),
                            void* pool) {
  static doppio::CallbackPool& callback = *new doppio::CallbackPool;
  callback.run = run;
  callback.pool = pool;
  doppio::SetThreadPool(run ? &callback : nullptr);
}

doppio_model* doppio_load(const char* net_path, const char* weights_path,
                          int threads) {
  return doppio::ModelFromFiles(net_path, weights_path, threads,
                                doppio::FileOperators::kRefused);
}

doppio_model* doppio_load_bytes(const void* net, size_t net_size,
                                const void* weights, size_t weights_size,
                                int threads) {
  return doppio::ModelFromBytes(net, net_size, weights, weights_size, threads,
                                doppio::FileOperators::kRefused);
}

doppio_model* doppio_load_with_file_operators(const char* net_path,
                                              const char* weights_path,
                                              int threads) {
  return doppio::ModelFromFiles(net_path, weights_path, threads,
                                doppio::FileOperators::kAllowed);
}

doppio_model* doppio_load_bytes_with_file_operators(const void* net,
                                                    size_t net_size,
                                                    const void* weights,
                                                    size_t weights_size,
                                                    int threads) {
  return doppio::ModelFromBytes(net, net_size, weights, weights_size, threads,
                                doppio::FileOperators::kAllowed);
}

void doppio_free(doppio_model* model) { delete model; }

int doppio_predict(doppio_model* model, const doppio_tensor* inputs,
                   size_t num_inputs, doppio_tensor* outputs,
                   size_t num_outputs) {
  return doppio::Guarded([&] {
    doppio::Predict(model, doppio::Listed(inputs, num_inputs),
                    {outputs, doppio::Listed(outputs, num_outputs).size()});
  });
}

int doppio_start_training(doppio_model* model, const char* loss,
                          const char* optimizer, double learning_rate) {
  return doppio::Guarded([&] {
    const doppio::Turn<std::unique_lock> alone(model);
    doppio::TrainingOptions options = {
        .loss = doppio::NotNull(loss, "loss"),
        .optimizer =
            doppio::OptimizerNamed(doppio::NotNull(optimizer, "optimizer")),
        .net = {.threads = model->threads}};
    if (learning_rate != 0) options.learning_rate = learning_rate;
    doppio::StartTraining(*model, std::move(options));
  });
}

int doppio_train_step(doppio_model* model, const doppio_tensor* batch,
                      size_t num_tensors, double* loss) {
  return doppio::Guarded([&] {
    const doppio::Turn<std::unique_lock> alone(model);
    const double value =
        doppio::TrainStep(*model, doppio::Listed(batch, num_tensors));
    if (loss) *loss = value;
  });
}

int doppio_save(doppio_model* model, const char* path) {
  return doppio::Guarded([&] {
    const doppio::Turn<std::shared_lock> shared(model);
    doppio::WriteTensors(doppio::NotNull(path, "path"),
                         FetchParameters(model->workspace));
  });
}
