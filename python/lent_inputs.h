// A caller's arrays as a workspace's blobs, for one run and without a copy.

#ifndef DOPPIO_PYTHON_LENT_INPUTS_H_
#define DOPPIO_PYTHON_LENT_INPUTS_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/workspace.h"

namespace doppio::python {

// The blobs get back what they held before, so the workspace never points to
// the arrays after the run, and nothing is ever written to those.
class LentInputs {
 public:
  // The blobs that a run may write, or that are read after it.
  class Kept {
   public:
    Kept(const NetDef& net, const std::vector<std::string>& outputs);
    bool Has(const std::string& name) const {
      return is_all_ || names_.contains(name);
    }

   private:
    void AddWritten(const NetDef& net);

    std::set<std::string> names_;
    bool is_all_ = false;
  };

  // Those that are `kept` are fed as copies, and stay. Throws for a weight,
  // whose packed forms would go stale.
  LentInputs(Workspace& workspace, NamedTensors inputs, const Kept& kept);
  LentInputs(const LentInputs&) = delete;
  LentInputs& operator=(const LentInputs&) = delete;
  ~LentInputs();

 private:
  struct Loan {
    Blob* blob;
    std::optional<Tensor> before;
  };

  std::vector<Loan> loans_;
};

}  // namespace doppio::python

#endif  // DOPPIO_PYTHON_LENT_INPUTS_H_
