#include "doppio/proto/tensor_proto.h"

#include <google/protobuf/unknown_field_set.h>

#include <cstring>
#include <limits>
#include <string_view>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/internal/stored_type.h"

namespace doppio {
namespace {

using google::protobuf::RepeatedField;

DType DTypeOf(const TensorProto& proto) {
  // Parsing puts a number that the enum lacks among the unknown fields.
  google::protobuf::UnknownFieldSet unknown;
  DOPPIO_ENFORCE(unknown.ParseFromString(proto.unknown_fields()),
                 "the tensor is damaged");
  for (int i = 0; i < unknown.field_count(); ++i) {
    DOPPIO_ENFORCE(
        unknown.field(i).number() != TensorProto::kDataTypeFieldNumber,
        "the tensor's data_type is unknown");
  }
  const TensorProto::DataType type = proto.data_type();
  for (int i = 0; i < kNumDTypes; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (ToDataType(dtype) == type) return dtype;
  }
  DOPPIO_ENFORCE(type == TensorProto::BYTE, "a tensor cannot hold {}",
                 TensorProto::DataType_Name(type));
  return DType::kUInt8;
}

template <class T>
std::string_view BytesOf(const RepeatedField<T>& field) {
  return {reinterpret_cast<const char*>(field.data()),
          field.size() * sizeof(T)};
}

// The low bytes of each number, which must be all that it has.
std::string Narrowed(const RepeatedField<int32_t>& field, DType type) {
  const int32_t range = 1 << 8 * SizeOf(type);
  const int32_t least = KindOf(type) == 'i' ? -range / 2 : 0;
  std::string bytes;
  for (const int32_t value : field) {
    DOPPIO_ENFORCE(least <= value && value < least + range,
                   "the tensor's data_type cannot hold the value {}", value);
    bytes.append(reinterpret_cast<const char*>(&value), SizeOf(type));
  }
  return bytes;
}

}  // namespace

Tensor FromProto(const TensorProto& proto) {
  const DType type = DTypeOf(proto);
  const Shape shape(
      std::vector<int64_t>(proto.dims().begin(), proto.dims().end()));
  DOPPIO_ENFORCE(proto.data_format() == 0,
                 "the tensor has data_format {}, and only 0 is read",
                 proto.data_format());
  DOPPIO_ENFORCE(
      !proto.has_segment() || (proto.segment().begin() == 0 &&
                               proto.segment().end() == shape.size()),
      "the tensor {} holds only its elements from {} to {}", shape,
      proto.segment().begin(), proto.segment().end());
  std::string narrowed;
  std::string_view stored;
  const int64_t bytes = SizeOf(type), word = bytes / (IsComplex(type) ? 2 : 1);
  if (word < 4) {
    narrowed = Narrowed(proto.int32_data(), type);
    stored = proto.has_byte_data() ? proto.byte_data() : narrowed;
  } else if (!IsFloat(type)) {
    stored =
        word == 4 ? BytesOf(proto.int32_data()) : BytesOf(proto.int64_data());
  } else {
    stored =
        word == 4 ? BytesOf(proto.float_data()) : BytesOf(proto.double_data());
  }
  DOPPIO_ENFORCE(std::ssize(stored) == shape.size() * bytes,
                 "a {} tensor of shape {} takes {} values, got {}", type, shape,
                 shape.size(), static_cast<double>(stored.size()) / bytes);
  return DecodeElements({type}, shape, [&](void* to) {
    stored.copy(static_cast<char*>(to), stored.size());
  });
}

TensorProto ToProto(const Tensor& tensor) {
  DOPPIO_ENFORCE(tensor.bytes() <= std::numeric_limits<int>::max(),
                 "a TensorProto holds less than 2 GiB, and {} is more",
                 tensor.type().ToString());
  TensorProto proto;
  proto.mutable_dims()->Add(tensor.shape().begin(), tensor.shape().end());
  proto.set_data_type(
      static_cast<TensorProto::DataType>(ToDataType(tensor.dtype())));
  VisitDType(tensor.dtype(), [&]<class T>(T) {
    using Real = std::conditional_t<sizeof(T) == 2 && IsFloat(kDTypeOf<T>),
                                    uint16_t, RealOf<T>>;
    const Real* begin = reinterpret_cast<const Real*>(tensor.data<T>());
    const Real* end = begin + tensor.bytes() / sizeof(Real);
    if constexpr (std::is_same_v<Real, float>) {
      proto.mutable_float_data()->Add(begin, end);
    } else if constexpr (std::is_same_v<Real, double>) {
      proto.mutable_double_data()->Add(begin, end);
    } else if constexpr (sizeof(Real) == 8) {
      proto.mutable_int64_data()->Add(begin, end);
    } else {
      proto.mutable_int32_data()->Add(begin, end);
    }
  });
  return proto;
}

}  // namespace doppio
