#include "doppio/workspace/layers/layers.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/layers/weights.h"
#include "doppio/workspace/math/operations.h"

namespace doppio::layers {
namespace {

template <class Body>
Layer Unary(std::string type, Body body) {
  return Layer(std::move(type),
               [body](Scope& s, const Symbols& x) { return body(s, x[0]); });
}

void EnforceImages(const Symbol& x) {
  DOPPIO_ENFORCE(
      x.rank() == 4,
      "the input must be [batch, channels, height, width], but is {}",
      OpenExtentsAsText(x.extents()));
}

Layer Pool(const std::string& type, int64_t kernel, int64_t stride,
           int64_t pad) {
  return Activation(
      type,
      {{"kernel", kernel}, {"stride", stride ? stride : kernel}, {"pad", pad}});
}

}  // namespace

Layer Dense(int64_t units, const DenseOptions& options) {
  return Unary("Dense", [=](Scope& s, const Symbol& x) {
    return Projection(s, "", x, units, options);
  });
}

Layer Conv2D(int64_t filters, int64_t kernel, const ConvOptions& options) {
  return Unary("Conv2D", [=](Scope& s, const Symbol& x) {
    EnforcePositive("the number of filters", filters);
    EnforcePositive("the kernel's size", kernel);
    EnforcePositive("the number of groups", options.groups);
    EnforceImages(x);
    const int64_t channels = Features(x, 1);
    DOPPIO_ENFORCE(
        channels % options.groups == 0 && filters % options.groups == 0,
        "{} groups must divide {} channels and {} filters", options.groups,
        channels, filters);
    const Shape shape = {filters, channels / options.groups, kernel, kernel};
    const int64_t fans = CheckedMul(
        CheckedAdd(channels, filters) / options.groups, shape.From(2).size());
    Symbols inputs = {x, Glorot(s, "W", shape, fans, options.gain)};
    if (options.bias) inputs.push_back(Constants(s, "b", filters, 0));
    return s.Op("Conv", inputs,
                {{"kernel", kernel},
                 {"stride", options.stride},
                 {"pad", options.pad},
                 {"dilation", options.dilation},
                 {"group", options.groups},
                 {"activation", options.activation}});
  });
}

Layer TT(const std::vector<int64_t>& input_sizes,
         const std::vector<int64_t>& output_sizes,
         const std::vector<int64_t>& ranks, const std::string& activation) {
  return Unary("TT", [=](Scope& s, const Symbol& x) {
    const Arguments sizes = {{"inp_sizes", input_sizes},
                             {"out_sizes", output_sizes},
                             {"tt_ranks", ranks}};
    const Symbol cores = s.Weights("cores", "TTFill", sizes);
    return s.Op("TT",
                {x, Constants(s, "b", Shape(output_sizes).size(), 0), cores},
                sizes.With({"activation", activation}));
  });
}

Layer MaxPool(int64_t kernel, int64_t stride, int64_t pad) {
  return Pool("MaxPool", kernel, stride, pad);
}

Layer AveragePool(int64_t kernel, int64_t stride, int64_t pad) {
  return Pool("AveragePool", kernel, stride, pad);
}

Layer GlobalAveragePool() {
  return Unary("GlobalAveragePool", [](Scope& s, const Symbol& x) {
    return s.Op("Flatten", {s.Op("AveragePool", {x}, {{"global_pooling", 1}})});
  });
}

Layer BatchNorm(double momentum, double epsilon) {
  return Unary("BatchNorm", [=](Scope& s, const Symbol& x) {
    const int64_t n = Features(x, 1);
    const Symbol scale = Constants(s, "scale", n, 1),
                 bias = Constants(s, "bias", n, 0),
                 mean = Constants(s, "mean", n, 0),
                 var = Constants(s, "var", n, 1);
    return s.Op("SpatialBN", {x, scale, bias, mean, var},
                {{"momentum", momentum}, {"epsilon", epsilon}, {"is_test", 0}},
                1, {mean, var})[0];
  });
}

Layer LayerNorm(double epsilon) {
  return Unary("LayerNorm", [=](Scope& s, const Symbol& x) {
    const int64_t n = Features(x, -1);
    return s.Op(
        "LayerNorm",
        {x, Constants(s, "scale", n, 1), Constants(s, "bias", n, 0)},
        {{"axis", -1}, {"epsilon", epsilon}, {"elementwise_affine", 1}});
  });
}

Layer RMSNorm(double epsilon) {
  return Unary("RMSNorm", [=](Scope& s, const Symbol& x) {
    const Symbol scale = Constants(s, "scale", Features(x, -1), 1);
    return s.Op("RMSNorm", {x, scale, s.Op("FillLike", {scale})},
                {{"axis", x.rank() - 1}, {"eps", epsilon}});
  });
}

Layer Dropout(double ratio) {
  return Activation("Dropout", {{"ratio", ratio}, {"is_test", 0}});
}

Layer Embedding(int64_t count, int64_t width) {
  return Unary("Embedding", [=](Scope& s, const Symbol& x) {
    EnforcePositive("the count", count);
    EnforcePositive("the width", width);
    const Symbol table =
        s.Weights("table", "UniformFill",
                  {{"shape", {count, width}}, {"min", -0.05}, {"max", 0.05}});
    return s.Op("Gather", {table, x}, {{"wrap_indices", 0}});
  });
}

Layer Flatten() { return Activation("Flatten"); }

Layer Reshape(const std::vector<int64_t>& extents) {
  std::vector<int64_t> shape = {0};
  shape.insert(shape.end(), extents.begin(), extents.end());
  return Unary("Reshape", [=](Scope& s, const Symbol& x) {
    const std::vector<int64_t>& given = math::ExtentsOf(x);
    if (x.rank() == 0 || std::ranges::none_of(given.begin() + 1, given.end(),
                                              [](int64_t n) { return n < 0; }))
      return s.Op("Reshape", {x}, {{"shape", shape}});
    // Stand-ins for the open extents would seldom have the right product.
    math::ArrayType result = {x.dtype(), shape};
    for (int i = 0; i < result.rank(); ++i) {
      if (shape[i] < 1)
        result.extents[i] = shape[i] == 0 && i < x.rank() ? given[i] : kOpen;
    }
    return math::ApplyAs(result, "Reshape", {x}, {{"shape", shape}});
  });
}

Layer Concatenate(int64_t axis) {
  const auto body = [=](Scope& s, const Symbols& x) {
    return s.Op("Concat", x, {{"axis", axis}});
  };
  return Layer("Concatenate", body, 0);
}

Layer Activation(const std::string& type, const Arguments& args) {
  return Unary(
      type, [=](Scope& s, const Symbol& x) { return s.Op(type, {x}, args); });
}

Layer Lambda(std::function<Symbol(Scope&, const Symbol&)> body) {
  return Unary("Lambda", std::move(body));
}

Layer Sequential(std::vector<Layer> layers) {
  const auto body = [layers = std::move(layers)](Scope&, Symbols x) {
    // The line of interest is the caller's, not this one.
    for (const Layer& layer : layers) x = {layer(x, std::source_location())};
    DOPPIO_ENFORCE(x.size() == 1, "it has no layer to combine {} inputs",
                   x.size());
    return x[0];
  };
  return Layer("Sequential", body, 0);
}

}  // namespace doppio::layers
