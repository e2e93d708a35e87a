// The library's layers, and those that Python defines.

#include "doppio/workspace/layers/layers.h"

#include "doppio/python/symbols.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;
using layers::Layer;
using layers::Scope;

Layer LayerOfPython(const std::string& type, const nb::callable& body,
                    bool takes_scope) {
  return Layer(
      type,
      [body, takes_scope](Scope& scope, const Symbols& inputs) {
        const AnyList arguments = FromSymbols(inputs);
        const nb::object result =
            takes_scope ? body(Scope(scope), *arguments) : body(*arguments);
        const math::CallSite no_line{std::string()};
        return PyTuple_Check(result.ptr()) ? ToSymbols(result)
                                           : Symbols{ToSymbol(result)};
      },
      0);
}

// Any other callable is a layer without weights of its own.
Layer ToLayer(nb::handle layer) {
  if (nb::isinstance<Layer>(layer)) return nb::cast<Layer>(layer);
  if (!nb::isinstance<nb::callable>(layer))
    throw nb::type_error(
        fmt::format("a layer must be callable, got {}", nb::repr(layer).c_str())
            .c_str());
  const auto name = nb::str(nb::getattr(layer, "__name__", nb::str("")));
  return LayerOfPython(
      nb::cast<bool>(name.attr("isidentifier")()) ? name.c_str() : "Lambda",
      nb::borrow<nb::callable>(layer), false);
}

void BindLayer(nb::module_& m) {
  nb::class_<Scope>(m, "Scope", "Where a layer's function makes its weights.")
      .def(
          "weights",
          [](Scope& scope, const std::string& name, const std::string& fill,
             const nb::kwargs& arguments) {
            return scope.Weights(name, fill, ToArguments(fill, arguments));
          },
          "name"_a, "fill"_a, "arguments"_a,
          "Weights that an operator makes, such as 'GaussianFill' with "
          "shape=(3, 4). A layer that is used again gets those of its first "
          "use.");
  nb::class_<Layer>(
      m, "Layer",
      "A function of symbols. All its uses in one model share their weights.")
      .def(
          "__init__",
          [](Layer* self, const std::string& type, const nb::callable& body) {
            new (self) Layer(LayerOfPython(type, body, true));
          },
          "type"_a, "body"_a,
          "`body` takes a Scope and the inputs, and returns a symbol or a "
          "tuple of them.")
      .def(
          "__call__",
          [](const Layer& layer, const nb::args& inputs) {
            return layer(ToSymbols(inputs));
          },
          FromPython(), "Its first result. An input that is None is left out.")
      .def(
          "results",
          [](const Layer& layer, const nb::args& inputs) {
            return layer.Results(ToSymbols(inputs));
          },
          FromPython(),
          "All its results, such as an LSTM's sequence and its last state.")
      .def("named", &Layer::Named, "name"_a,
           "One that does the same under this name, with weights of its own.");
}

void BindRecurrent(nb::module_& m) {
  const auto bind = [&](const char* name, auto make, auto... more) {
    m.def(
        name,
        [make](int64_t units, int64_t count, bool bidirectional, bool sequence,
               bool batch_first, bool bias, double dropout,
               std::conditional_t<true, const std::string&,
                                  decltype(more)>... activation) {
          return make(
              units,
              {count, bidirectional, sequence, batch_first, bias, dropout},
              activation...);
        },
        "units"_a, nb::kw_only(), "layers"_a = 1, "bidirectional"_a = false,
        "sequence"_a = true, "batch_first"_a = true, "bias"_a = true,
        "dropout"_a = 0.0, more...,
        "Takes x [batch, steps, features], and optionally the rows' lengths "
        "and a state.");
  };
  bind("LSTM", layers::LSTM);
  bind("GRU", layers::GRU);
  bind("RNN", layers::RNN, "activation"_a = "tanh");
}

void BindTransformer(nb::module_& m) {
  m.def(
      "Attention",
      [](int64_t heads, bool causal, int64_t key_heads, bool bias) {
        return layers::Attention(heads, {causal, key_heads, bias});
      },
      "heads"_a, nb::kw_only(), "causal"_a = false, "key_heads"_a = 0,
      "bias"_a = true,
      "Takes x [batch, positions, width], and optionally a memory and a mask.");
  m.def(
      "TransformerBlock",
      [](int64_t heads, bool causal, int64_t key_heads, int64_t hidden,
         const std::string& activation, bool rms_norm, double dropout,
         bool bias) {
        return layers::TransformerBlock(
            heads,
            {causal, key_heads, hidden, activation, rms_norm, dropout, bias});
      },
      "heads"_a, nb::kw_only(), "causal"_a = false, "key_heads"_a = 0,
      "hidden"_a = 0, "activation"_a = "Gelu", "rms_norm"_a = false,
      "dropout"_a = 0.0, "bias"_a = true,
      "Attention and a perceptron, each after a norm and added to its input. "
      "Takes x [batch, positions, width], and optionally a mask.");
}

}  // namespace

void BindLayers(nb::module_& core) {
  nb::module_ m = core.def_submodule("layers", "docs/layers.md is the guide.");
  BindLayer(m);
  BindRecurrent(m);
  BindTransformer(m);
  const auto activation = "activation"_a = "none";
  m.def(
      "Dense",
      [](int64_t units, const std::string& function, bool bias, double gain) {
        return layers::Dense(units, {function, bias, gain});
      },
      "units"_a, activation, nb::kw_only(), "bias"_a = true, "gain"_a = 1.0,
      "activation(x @ W + b). The activation may be 'relu', 'tanh' or "
      "'sigmoid'.");
  m.def(
      "Conv2D",
      [](int64_t filters, int64_t kernel, const std::string& function,
         int64_t stride, int64_t pad, int64_t dilation, int64_t groups,
         bool bias, double gain) {
        return layers::Conv2D(
            filters, kernel,
            {function, stride, pad, dilation, groups, bias, gain});
      },
      "filters"_a, "kernel"_a, activation, nb::kw_only(), "stride"_a = 1,
      "pad"_a = 0, "dilation"_a = 1, "groups"_a = 1, "bias"_a = true,
      "gain"_a = 1.0, "Images are [batch, channels, height, width].");
  m.def("TT", layers::TT, "input_sizes"_a, "output_sizes"_a, "ranks"_a,
        activation, "A dense layer whose weights are a tensor train.");
  m.def("MaxPool", layers::MaxPool, "kernel"_a, "stride"_a = 0, "pad"_a = 0,
        "A stride of 0 is the kernel's size.");
  m.def("AveragePool", layers::AveragePool, "kernel"_a, "stride"_a = 0,
        "pad"_a = 0, "A stride of 0 is the kernel's size.");
  m.def("GlobalAveragePool", layers::GlobalAveragePool,
        "To [batch, channels].");
  m.def("BatchNorm", layers::BatchNorm, "momentum"_a = 0.9, "epsilon"_a = 1e-5,
        "For each index of axis 1.");
  m.def("LayerNorm", layers::LayerNorm, "epsilon"_a = 1e-5,
        "Over the last axis.");
  m.def("RMSNorm", layers::RMSNorm, "epsilon"_a = 1e-6, "Over the last axis.");
  m.def("Dropout", layers::Dropout, "ratio"_a, "It drops only in training.");
  m.def("Embedding", layers::Embedding, "count"_a, "width"_a,
        "From integers in [0, count) to [..., width].");
  m.def("Flatten", layers::Flatten, "It keeps the first axis.");
  m.def("Reshape", layers::Reshape, "extents"_a, "It keeps the first axis.");
  m.def("Concatenate", layers::Concatenate, "axis"_a = -1);
  m.def(
      "Activation",
      [](const std::string& type, const nb::kwargs& arguments) {
        return layers::Activation(type, ToArguments(type, arguments));
      },
      "type"_a, "arguments"_a, "Any operator with one input, such as 'Gelu'.");
  m.def(
      "Sequential",
      [](const nb::args& given) {
        std::vector<Layer> all;
        const bool is_list =
            given.size() == 1 && nb::isinstance<nb::list>(given[0]);
        for (const nb::handle layer :
             is_list ? nb::handle(given[0]) : nb::handle(given))
          all.push_back(ToLayer(layer));
        return layers::Sequential(std::move(all));
      },
      "One after another. Any function of a symbol may stand among them.");
}

}  // namespace doppio::python
