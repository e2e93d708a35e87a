// Whether what is fed has any effect. A misnamed tensor would leave a random or
// a built-in one in use, unnoticed.

#ifndef DOPPIO_WORKSPACE_IO_NET_INPUTS_H_
#define DOPPIO_WORKSPACE_IO_NET_INPUTS_H_

#include <set>
#include <string>
#include <vector>

#include "doppio/proto/doppio.pb.h"

namespace doppio::io {

// The blobs, weights among them, that one or more nets take from a workspace.
class NetInputs {
 public:
  // Adds those that it declares, and those whose values from before the run it
  // may read, at any depth, or give as its outputs or as `fetched`.
  void Add(const NetDef& net, const std::vector<std::string>& fetched = {});
  void Add(const PlanDef& plan, const std::vector<std::string>& fetched = {});

  bool Takes(const std::string& name) const { return names_.contains(name); }

  // Throws if a file has tensors of these names, and none is an input. An
  // optimizer's state does not count.
  void EnforceTakesAny(std::vector<std::string> names) const;

 private:
  void AddStopBlobs(const ExecutionStep& step);

  std::set<std::string> names_;
};

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_NET_INPUTS_H_
