// What a run was made with, kept in its workspace and so in its checkpoints, to
// tell a run that goes on from it what has changed.

#ifndef DOPPIO_WORKSPACE_TRAIN_SETTINGS_H_
#define DOPPIO_WORKSPACE_TRAIN_SETTINGS_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/workspace/workspace.h"

namespace doppio {

// From a name, such as "the learning rate", to its value.
using Settings = std::map<std::string, std::string>;

// Stores them in the blob, whose name starts with "doppio/". Returns a sentence
// for each that differs from what the blob held, if it held any.
std::vector<std::string> RecordSettings(Workspace& workspace,
                                        const std::string& blob,
                                        const Settings& settings);

// A value that stands for something too long to keep: "checksum 1c291ca3".
std::string Fingerprint(std::string_view bytes);
// Of a tensor on the host: "float32 [4, 3], checksum 1c291ca3".
std::string Fingerprint(const Tensor& tensor);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRAIN_SETTINGS_H_
