// Operators that work element by element.

#include <cmath>
#include <limits>
#include <numbers>

#include "core/error/report.hpp"
#include "surrogate/onnx/operators.hpp"

namespace cohort::detail::surrogate::onnx {
namespace {

template <Unary Function>
Value unary_operator(Call& call) {
  return call.builder.apply(Function, call[0]);
}

template <Binary Function>
Value binary_operator(Call& call) {
  return call.builder.apply(Function, call[0], call[1]);
}

template <Binary Function>
Value reversed_operator(Call& call) {
  return call.builder.apply(Function, call[1], call[0]);
}

template <Binary Function>
Value variadic_operator(Call& call) {
  Value result = call[0];
  for (std::size_t i = 1; i < call.inputs.size(); ++i) {
    result = call.builder.apply(Function, result, call[i]);
  }
  return result;
}

Value negation(Builder& builder, const Value& x) { return builder.apply(Binary::equal, x, 0.0); }

Value hard_sigmoid(Builder& builder, const Value& x, double alpha, double beta) {
  const Value line = builder.apply(Binary::add, builder.apply(Binary::multiply, x, alpha), beta);
  return builder.apply(Binary::min, builder.apply(Binary::max, line, 0.0), 1.0);
}

Value clip(Call& call) {
  Value x = call[0];
  const auto limit = [&](Binary function, std::string_view name, std::size_t input) {
    if (call.attribute(name) != nullptr) x = call.builder.apply(function, x, call.number(name));
    if (call.has(input)) x = call.builder.apply(function, x, call[input]);
  };
  limit(Binary::max, "min", 1);
  limit(Binary::min, "max", 2);
  return x;
}

Value gelu(Call& call) {
  Builder& b = call.builder;
  const Value& x = call[0];
  const std::string_view approximation = call.text("approximate", "none");
  if (approximation == "none") return b.apply(Unary::gelu, x);
  if (approximation != "tanh") fail<Unsupported>("it approximates by '{}'", approximation);
  // (1 + tanh u) / 2 is the sigmoid of 2u.
  constexpr double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Value square = b.apply(Binary::multiply, x, x);
  const Value factor =
      b.apply(Binary::add, b.apply(Binary::multiply, square, 0.044715 * scale), scale);
  return b.apply(Binary::multiply, x,
                 b.apply(Unary::sigmoid, b.apply(Binary::multiply, x, factor)));
}

Value power(Call& call) {
  Builder& b = call.builder;
  const Value& x = call[0];
  const Value& exponent = call[1];
  const bool is_scalar = exponent.is_constant() && exponent.size() == 1 &&
                         exponent.symbols.empty() && exponent.rank() <= x.rank() &&
                         exponent.batch_axis == no_axis;
  const double n = is_scalar ? std::abs(exponent.values[0]) : 0;
  Value result = x;
  if (n == 0.5 && is_floating(x.dtype)) {
    result = b.apply(Unary::sqrt, x);
  } else if (n >= 1 && n <= 8 && n == std::floor(n)) {
    for (int i = 1; i < n; ++i) result = b.apply(Binary::multiply, result, x);
  } else {
    return b.apply(Binary::pow, x, exponent);
  }
  return exponent.values[0] < 0 ? b.apply(Binary::divide, 1.0, result) : result;
}

/// ELU is this function below zero.
Value exp_minus_one(Call& call) {
  Builder& b = call.builder;
  const Value& x = call[0];
  const Value mirrored = b.apply(Binary::elu, b.apply(Binary::multiply, x, -1.0), -1.0);
  return b.select(b.apply(Binary::less, 0.0, x),
                  b.apply(Binary::multiply, mirrored, b.apply(Unary::exp, x)),
                  b.apply(Binary::elu, x, 1.0));
}

Value modulo(Call& call) {
  Builder& b = call.builder;
  Value rest = b.apply(Binary::fmod, call[0], call[1]);
  if (call.integer("fmod", 0) != 0) return rest;
  const Value signs = b.apply(Binary::multiply, rest, b.apply(Unary::sign, call[1]));
  return b.select(b.apply(Binary::less, signs, 0.0), b.apply(Binary::add, rest, call[1]), rest);
}

Value is_infinite(Call& call) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const auto equals = [&](std::string_view name, double value) {
    // Nothing equals NaN.
    return call.builder.apply(Binary::equal, call[0], call.integer(name, 1) != 0 ? value : NAN);
  };
  const Value positive = equals("detect_positive", infinity);
  return call.builder.apply(Binary::max, positive, equals("detect_negative", -infinity));
}

Value shrink(Call& call) {
  Builder& b = call.builder;
  const Value& x = call[0];
  const double bias = call.number("bias", 0);
  const double limit = call.number("lambd", 0.5);
  const Value upper = b.select(b.apply(Binary::less, limit, x), b.apply(Binary::subtract, x, bias),
                               constant(x.dtype, {}, {0}));
  return b.select(b.apply(Binary::less, x, -limit), b.apply(Binary::add, x, bias), upper);
}

Value cast_to(Call& call, DType dtype) {
  // These concern only 8-bit floating-point types.
  call.attribute("saturate");
  call.attribute("round_mode");
  return call.builder.cast(call[0], dtype);
}

}  // namespace

Operators math_operators() {
  using enum Binary;
  return {
      {"Abs", unary_operator<Unary::abs>},
      {"Acos", unary_operator<Unary::acos>},
      {"Acosh", unary_operator<Unary::acosh>},
      {"Asin", unary_operator<Unary::asin>},
      {"Asinh", unary_operator<Unary::asinh>},
      {"Atan", unary_operator<Unary::atan>},
      {"Atanh", unary_operator<Unary::atanh>},
      {"Ceil", unary_operator<Unary::ceil>},
      {"Cos", unary_operator<Unary::cos>},
      {"Cosh", unary_operator<Unary::cosh>},
      {"Erf", unary_operator<Unary::erf>},
      {"Exp", unary_operator<Unary::exp>},
      {"Floor", unary_operator<Unary::floor>},
      {"Log", unary_operator<Unary::log>},
      {"Relu", unary_operator<Unary::relu>},
      {"Round", unary_operator<Unary::round>},
      {"Sigmoid", unary_operator<Unary::sigmoid>},
      {"Sign", unary_operator<Unary::sign>},
      {"Sin", unary_operator<Unary::sin>},
      {"Sinh", unary_operator<Unary::sinh>},
      {"Softplus", unary_operator<Unary::softplus>},
      {"Sqrt", unary_operator<Unary::sqrt>},
      {"Tan", unary_operator<Unary::tan>},
      {"Tanh", unary_operator<Unary::tanh>},
      {"Add", binary_operator<add>},
      {"Sub", binary_operator<subtract>},
      {"Mul", binary_operator<multiply>},
      {"Div", binary_operator<divide>},
      {"Equal", binary_operator<equal>},
      {"Less", binary_operator<less>},
      {"LessOrEqual", binary_operator<less_equal>},
      {"Greater", reversed_operator<less>},
      {"GreaterOrEqual", reversed_operator<less_equal>},
      {"And", binary_operator<min>},
      {"Or", binary_operator<max>},
      {"Sum", variadic_operator<add>},
      {"Min", variadic_operator<min>},
      {"Max", variadic_operator<max>},
      {"Clip", clip},
      {"Expm1", exp_minus_one},
      {"Gelu", gelu},
      {"IsInf", is_infinite},
      {"Mod", modulo},
      {"Pow", power},
      {"Shrink", shrink},
      {"Cast", [](Call& c) { return cast_to(c, dtype_from(c.integer("to"))); }},
      {"CastLike", [](Call& c) { return cast_to(c, c[1].dtype); }},
      {"Neg", [](Call& c) { return c.builder.apply(multiply, c[0], -1.0); }},
      {"Reciprocal", [](Call& c) { return c.builder.apply(divide, 1.0, c[0]); }},
      // No opset has it, but Keras writes it for GELU.
      {"Erfc",
       [](Call& c) { return c.builder.apply(subtract, 1.0, c.builder.apply(Unary::erf, c[0])); }},
      {"Not", [](Call& c) { return negation(c.builder, c[0]); }},
      {"Xor", [](Call& c) { return negation(c.builder, c.builder.apply(equal, c[0], c[1])); }},
      {"IsNaN", [](Call& c) { return negation(c.builder, c.builder.apply(equal, c[0], c[0])); }},
      {"Where", [](Call& c) { return c.builder.select(c[0], c[1], c[2]); }},
      {"PRelu", [](Call& c) { return c.builder.apply(prelu, c[0], trainable(c[1])); }},
      {"LeakyRelu", [](Call& c) { return c.builder.apply(prelu, c[0], c.number("alpha", 0.01F)); }},
      {"Elu", [](Call& c) { return c.builder.apply(elu, c[0], c.number("alpha", 1)); }},
      {"Mean",
       [](Call& c) {
         const auto count = static_cast<double>(c.inputs.size());
         return c.builder.apply(divide, variadic_operator<add>(c), count);
       }},
      {"Selu",
       [](Call& c) {
         const Value y = c.builder.apply(elu, c[0], c.number("alpha", 1.6732632423543772));
         return c.builder.apply(multiply, y, c.number("gamma", 1.0507009873554805));
       }},
      {"Celu",
       [](Call& c) {
         const double alpha = c.number("alpha", 1);
         if (alpha <= 0) fail<Unsupported>("its alpha is not positive");
         const Value y = c.builder.apply(elu, c.builder.apply(divide, c[0], alpha), 1.0);
         return c.builder.apply(multiply, y, alpha);
       }},
      {"HardSigmoid",
       [](Call& c) {
         return hard_sigmoid(c.builder, c[0], c.number("alpha", 0.2F), c.number("beta", 0.5));
       }},
      {"HardSwish",
       [](Call& c) {
         return c.builder.apply(multiply, c[0], hard_sigmoid(c.builder, c[0], 1.0 / 6, 0.5));
       }},
      {"Mish",
       [](Call& c) {
         const Value gate = c.builder.apply(Unary::tanh, c.builder.apply(Unary::softplus, c[0]));
         return c.builder.apply(multiply, c[0], gate);
       }},
      {"Swish",
       [](Call& c) {
         const Value scaled = c.builder.apply(multiply, c[0], c.number("alpha", 1));
         return c.builder.apply(multiply, c[0], c.builder.apply(Unary::sigmoid, scaled));
       }},
      {"Softsign",
       [](Call& c) {
         const Value size = c.builder.apply(Unary::abs, c[0]);
         return c.builder.apply(divide, c[0], c.builder.apply(add, size, 1.0));
       }},
      {"ThresholdedRelu",
       [](Call& c) {
         const Value passes = c.builder.apply(less, c.number("alpha", 1), c[0]);
         return c.builder.select(passes, c[0], constant(c[0].dtype, {}, {0}));
       }},
  };
}

}  // namespace cohort::detail::surrogate::onnx
