#pragma once

#include <array>
#include <cmath>

namespace ringtune {

// A dual number: a value with its derivatives by a few variables. A loss that is written with these brings
// its own gradient.
struct Dual {
  static constexpr size_t kVariables = 3;

  Dual(double constant = 0) : value(constant) {}  // NOLINT(misc-explicit-constructor): numbers convert to it
  static Dual variable(size_t index, double value) {
    Dual result(value);
    result.slopes.at(index) = 1;
    return result;
  }

  // The chain rule, for a function that has this result and this derivative here.
  Dual mapped(double result, double derivative) const {
    Dual next(result);
    for (size_t i = 0; i < kVariables; ++i) next.slopes[i] = derivative * slopes[i];
    return next;
  }

  friend Dual operator+(Dual left, const Dual& right) {
    left.value += right.value;
    for (size_t i = 0; i < kVariables; ++i) left.slopes[i] += right.slopes[i];
    return left;
  }
  friend Dual operator-(const Dual& x) { return x.mapped(-x.value, -1); }
  friend Dual operator-(const Dual& left, const Dual& right) { return left + -right; }
  friend Dual operator*(const Dual& left, const Dual& right) {
    return left.mapped(left.value * right.value, right.value) + right.mapped(0, left.value);
  }
  friend Dual operator/(const Dual& x, double divisor) { return x.mapped(x.value / divisor, 1 / divisor); }

  double value;
  std::array<double, kVariables> slopes{};
};

inline Dual square(const Dual& x) { return x * x; }
inline Dual relu(const Dual& x) { return x.value <= 0 ? Dual() : x; }
inline Dual exponential(const Dual& x) { return x.mapped(std::exp(x.value), std::exp(x.value)); }

inline Dual sigmoid(const Dual& x) {
  const double result = 1 / (1 + std::exp(-x.value));
  return x.mapped(result, result / (1 + std::exp(x.value)));
}

inline Dual log_sigmoid(const Dual& x) {
  return x.mapped(std::fmin(x.value, 0) - std::log1p(std::exp(-std::abs(x.value))),
                  1 / (1 + std::exp(x.value)));
}

}  // namespace ringtune
