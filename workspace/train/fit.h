// The whole training loop: epochs, a schedule, validation, reports and
// checkpoints. docs/training.md is the guide.

#ifndef DOPPIO_WORKSPACE_TRAIN_FIT_H_
#define DOPPIO_WORKSPACE_TRAIN_FIT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/train/batches.h"
#include "doppio/workspace/train/options.h"
#include "doppio/workspace/train/trainer.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

struct DOPPIO_EXPORT FitReport {
  // "epoch 2  step 40  0.3 s  loss 0.25"
  std::string ToString() const;

  int64_t step = 0;
  double epoch = 0;
  double seconds = 0;  // With those of the runs that this one resumes.
  // The means of the loss and the other outputs since the last report, weighted
  // by rows or by the labels that count. Then, for each NAME, "validation NAME"
  // on the held-out data.
  std::vector<std::pair<std::string, double>> measures;
};

struct FitProgress {
  int64_t step = 0;  // How many are done.
  int64_t last_step = 0;
  double loss = 0;  // Of this step's batch, before the update.
};

struct FitOptions {
  // A batch size that suits L-BFGS. The rows then stay in their order.
  static constexpr int64_t kAllRows = INT64_MAX;

  // Its `net.outputs` are blobs of one element to report beside the loss, which
  // a standard loss's accuracy joins. Fit sets `sharded` itself.
  TrainingOptions training;
  Dataset data;
  // Measured with each report, in the net's inference form.
  Dataset validation = {};
  // Or else this fraction of the rows of `data`, which `seed` chooses.
  double validation_split = 0;
  // Columns of a table that are no features. By default one named "id".
  std::vector<std::string> ids = {};
  int64_t batch_size = 64;
  // For the order of the rows: by default the checkpoint's, or else 0. The
  // net's own random numbers follow Workspace::Seed.
  std::optional<int64_t> seed = {};

  // One of these, with the steps of a resumed run counted. By default 1 epoch,
  // and 100 for L-BFGS on all rows.
  std::optional<int64_t> epochs = {};
  std::optional<int64_t> steps = {};
  Schedule schedule = Schedule::kConstant;
  int64_t warmup = 0;         // Steps over which the rate first rises.
  int64_t report_period = 0;  // In steps; 0 is an epoch.

  // Whether the workspace and `output` end with the weights of the best report.
  // A checkpoint holds those beside the last.
  bool keep_best = false;
  // If positive, the run stops after so many reports in a row that are no
  // better than the best, and keeps the best weights.
  int64_t patience = 0;
  // The measure that those two go by, on held-out data if there is any. By
  // default the loss. Less is better, unless its name ends in "accuracy".
  // "max:NAME" and "min:NAME" say which.
  std::string monitor = {};

  // Files, each of which may be left out. All are tried before the first step.
  // At the end: an archive of all parameters, or an .onnx. Adapters are merged
  // in, but for those of quantised weights.
  std::string output = {};
  // The file that the net was loaded from. If it and `output` are ONNX files,
  // the output is that model with new weights. Otherwise the net is exported.
  std::string source = {};
  std::string adapters =
      {};  // An archive of LoRA's adapters, and of what else is trained.
  std::string log = {};         // A .csv of the reports.
  std::string plot = {};        // An .svg of the reports.
  std::string checkpoint = {};  // An .npz, saved with each report and minute.
  // Goes on from the checkpoint, if that exists. Without this, one that exists
  // is refused.
  bool resume = false;

  // These three and `training.on_notice` are called on rank 0 alone.
  std::function<void(const Trainer&)> on_start = {};
  std::function<void(const FitProgress&)> on_step = {};
  std::function<void(const FitReport&)> on_report = {};
  // Asked on every rank, after each step and each report. If it holds on any,
  // all stop.
  std::function<bool()> should_stop = {};
  // Whether SIGINT, SIGTERM and SIGHUP stop the run too. Their handlers belong
  // to the whole process, so only one run at a time may ask for this. They are
  // restored at the end, except in an MPI job: there a rank that died would end
  // rank 0 while it saves.
  bool stop_on_signals = false;

  // How messages spell an option, such as "batch_size", for a host that has its
  // own names for them.
  std::function<std::string(std::string_view)> option_name = {};
};

struct FitResult {
  bool finished() const { return steps >= last_step || stopped_early; }

  int64_t steps = 0;
  int64_t last_step = 0;
  // With those of the runs that this one resumes. The last report of a run that
  // was stopped has no validation, which is NaN here.
  std::vector<FitReport> reports;
  bool stopped_early = false;  // For lack of patience.
  int64_t best_step = 0;       // Whose weights were kept, or 0 for the last.
};

// Trains the parameters in the workspace, which also holds the inputs that are
// the same for all batches, and which no other thread may use meanwhile. The
// optimizer starts afresh unless a checkpoint is resumed, so Trainers that were
// made earlier in this workspace cannot be used afterwards. In an MPI job all
// ranks make this call together, each takes a share of every batch, and rank 0
// reads and writes the files.
//
// Callbacks run on the calling thread, and may read the workspace. If one of
// them or an InterruptHook throws, no further one is called, and the run stops
// and writes its files as for `should_stop`. The exception then reaches the
// caller. If a step fails, the last checkpoint stays, and the best weights are
// written if those are kept.
DOPPIO_EXPORT FitResult Fit(Workspace& workspace, const NetDef& net,
                            FitOptions options);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRAIN_FIT_H_
