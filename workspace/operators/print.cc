#include <algorithm>
#include <cstdio>

#include "doppio/core/blob.h"
#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/registry.h"
#include "doppio/workspace/io/tensor_text.h"
#include "doppio/workspace/operators/families.h"

namespace doppio {
namespace {

struct Print {
  int64_t limit = 0, every_n = 1;
  bool to_file = false;
  int64_t runs = 0;

  void Describe(Schema& s) {
    s.Doc("Shows a blob's name, type and elements on standard error.")
        .HasEffects()
        .Input("X", "", kNoGradient)
        .Arg("limit", &limit,
             "Shows only so many elements. With 0, a large tensor is abridged.")
        .Arg("every_n", &every_n,
             "Prints in the first run, and every nth after.")
        .Arg("to_file", &to_file, "No effect: it writes no file.");
  }

  void RunOnBlobs(const BlobOperands& operands) {
    DOPPIO_ENFORCE(every_n > 0, "every_n must be positive, got {}", every_n);
    DOPPIO_ENFORCE(limit >= 0, "limit must not be negative, got {}", limit);
    if (runs++ % every_n != 0) return;
    const std::string text = Printable(operands.input_names[0]) + ": " +
                             AsText(*operands.inputs[0]) + "\n";
    std::fwrite(text.data(), 1, text.size(), stderr);
  }

  std::string AsText(const Blob& blob) const {
    if (!blob.is_tensor()) return "not a tensor";
    Tensor whole = blob.tensor().To(HostMemory());
    const Shape shown =
        limit > 0 && limit < whole.size() ? Shape{limit} : whole.shape();
    return whole.type().ToString() + "\n" +
           ElementsAsText(Tensor::Borrow(whole.dtype(), shown, whole.raw()));
  }
};

}  // namespace

void RegisterPrint(Registry& r) { r.Add<Print>("Print"); }

}  // namespace doppio
