#ifndef DOPPIO_PROTO_TENSOR_PROTO_H_
#define DOPPIO_PROTO_TENSOR_PROTO_H_

#include "doppio/core/tensor.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio {

// Narrow integers become int32, and float16 becomes float32. Throws for
// strings, and unless the values fill the shape.
Tensor FromProto(const TensorProto& proto);

// `tensor` is on the host.
TensorProto ToProto(const Tensor& tensor);

}  // namespace doppio

#endif  // DOPPIO_PROTO_TENSOR_PROTO_H_
