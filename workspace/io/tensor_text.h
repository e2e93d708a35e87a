#ifndef DOPPIO_WORKSPACE_IO_TENSOR_TEXT_H_
#define DOPPIO_WORKSPACE_IO_TENSOR_TEXT_H_

#include <string>

#include "doppio/core/export.h"
#include "doppio/core/tensor.h"

namespace doppio {

// Nested brackets, for people. Of a tensor with over 1000 elements, only the
// ends of each axis are shown. The tensor is on the host.
DOPPIO_EXPORT std::string ElementsAsText(const Tensor& tensor);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_IO_TENSOR_TEXT_H_
