// Every way to run a subject and its backward pass against the plainest one.

#include <algorithm>

#include "doppio/core/error.h"
#include "doppio/workspace/check/backward_subject.h"
#include "doppio/workspace/check/generated_c.h"
#include "doppio/workspace/check/trial.h"

namespace doppio::check {
namespace {

std::vector<Setting> SettingsOf(const Subject& subject,
                                const CheckOptions& options) {
  std::vector<Setting> settings;
  for (const Device* device : options.devices) {
    // Each device meets both thread counts, and weights both packed and not.
    const bool is_c = device == &GeneratedCDevice();
    if (!device->always_threads) {
      settings.push_back(
          {device, 1, true, device == options.devices[0] ? 0 : -1});
    }
    if (!is_c || subject.inputs.size() > 1)
      settings.push_back({device, is_c ? 1 : options.threads, true, 1});
  }
  settings.push_back({options.devices[0], options.threads, true});
  return settings;
}

// Returns the number of elements compared across devices or thread counts. If C
// is asked for, only that counts.
int64_t ExpectAlike(const Subject& subject, const Tensors& expected,
                    const CheckOptions& options, std::string& note) {
  const Setting plain = {options.devices[0]};
  const bool wants_c = std::ranges::count(options.devices, &GeneratedCDevice());
  Comparer comparer = ComparerOf(subject);
  const std::string source = "the run as written " + plain.ToString();
  int64_t compared = 0;
  for (const Setting& setting : SettingsOf(subject, options)) {
    InContext(setting.ToString(), [&] {
      const bool is_c = setting.device == &GeneratedCDevice();
      const std::optional<Tensors> actual =
          is_c ? RunGeneratedC(subject, setting.first_parameter, note)
               : Run(subject, setting);
      if (!actual) return;
      for (size_t i = 0; i < actual->size(); ++i) {
        DOPPIO_ENFORCE((*actual)[i].dtype() == expected[i].dtype(),
                       "{} is {}, but {} has {}", subject.output_names[i],
                       (*actual)[i].dtype(), source, expected[i].dtype());
      }
      const int64_t count = comparer.Expect(*actual, expected, source);
      if (wants_c ? is_c
                  : setting.device != plain.device || setting.threads > 1)
        compared += count;
    });
  }
  return compared;
}

}  // namespace

void CheckDevices(const Trial& trial, const CheckOptions& options,
                  Tally& tally) {
  const Subject& subject = trial.subject;
  const Setting plain = {options.devices[0]};
  const Tensors outputs = Run(subject, plain);
  tally.cases += ExpectAlike(subject, outputs, options, tally.note) > 0;
  if (options.devices.size() == 1 && options.threads == 1) {
    tally.note = "there is only one device and one thread";
  }
  // An operator's backward pass is made of operators with checks of their own.
  if (trial.kind) return;
  Derivative derivative = DerivativeOf(subject, outputs);
  std::string note;
  if (const auto backward =
          TryBackward(subject, outputs, derivative, Random(trial.seed), note)) {
    ExpectAlike(*backward, Run(*backward, plain), options, tally.note);
  }
}

}  // namespace doppio::check
