#include "doppio/workspace/c_api.h"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/thread_pool.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/operators/files.h"
#include "doppio/workspace/serving/c_support.h"

namespace doppio::serving {
namespace {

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
    model->net = load(*model);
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
  return NewModel(threads, files, [&](doppio_model& model) {
    std::error_code ignored;  // LoadModel says what is wrong with the path.
    model.source =
        std::filesystem::absolute(NotNull(net_path, "net_path"), ignored);
    return LoadModel(model.workspace, net_path,
                     weights_path ? weights_path : "");
  });
}

doppio_model* ModelFromBytes(const void* net, size_t net_size,
                             const void* weights, size_t weights_size,
                             int threads, FileOperators files) {
  return NewModel(threads, files, [&](doppio_model& model) {
    return LoadModelFromBytes(model.workspace, BytesAt(net, net_size, "net"),
                              BytesAt(weights, weights_size, "weights"));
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
  if (!output.data) return Describe(result.type(), output);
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

}  // namespace
}  // namespace doppio::serving

namespace serving = doppio::serving;

void doppio_set_thread_pool(void (*run)(void*, int, doppio_task, void*),
                            void* pool) {
  static serving::CallbackPool& callback = *new serving::CallbackPool;
  callback.run = run;
  callback.pool = pool;
  doppio::SetThreadPool(run ? &callback : nullptr);
}

doppio_model* doppio_load(const char* net_path, const char* weights_path,
                          int threads) {
  return serving::ModelFromFiles(net_path, weights_path, threads,
                                 serving::FileOperators::kRefused);
}

doppio_model* doppio_load_bytes(const void* net, size_t net_size,
                                const void* weights, size_t weights_size,
                                int threads) {
  return serving::ModelFromBytes(net, net_size, weights, weights_size, threads,
                                 serving::FileOperators::kRefused);
}

doppio_model* doppio_load_with_file_operators(const char* net_path,
                                              const char* weights_path,
                                              int threads) {
  return serving::ModelFromFiles(net_path, weights_path, threads,
                                 serving::FileOperators::kAllowed);
}

doppio_model* doppio_load_bytes_with_file_operators(const void* net,
                                                    size_t net_size,
                                                    const void* weights,
                                                    size_t weights_size,
                                                    int threads) {
  return serving::ModelFromBytes(net, net_size, weights, weights_size, threads,
                                 serving::FileOperators::kAllowed);
}

void doppio_free(doppio_model* model) {
  if (model && --model->owners == 0) delete model;
}

int doppio_predict(doppio_model* model, const doppio_tensor* inputs,
                   size_t num_inputs, doppio_tensor* outputs,
                   size_t num_outputs) {
  return serving::Guarded([&] {
    serving::Predict(model, serving::Listed(inputs, num_inputs),
                     {outputs, serving::Listed(outputs, num_outputs).size()});
  });
}
