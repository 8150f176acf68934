#include "tests/simulated_gpu/model/product.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "tests/simulated_gpu/model/gpu.h"
#include "tests/simulated_gpu/model/memory.h"
#include "tests/simulated_gpu/model/numbers.h"
#include "tests/simulated_gpu/model/settings.h"

namespace ringtune::simulated_gpu {
namespace {

using Sgemm = void(const char*, const char*, const int*, const int*, const int*, const float*, const float*,
                   const int*, const float*, const int*, const float*, float*, const int*);

// The BLAS inside LibTorch, which is where cuBLAS is called from.
Sgemm* find_sgemm() {
  void* sgemm = dlsym(dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD), "sgemm_");
  if (!sgemm) fault("products need LibTorch's BLAS");
  return reinterpret_cast<Sgemm*>(sgemm);
}

// A matrix as it lies in memory.
class Stored {
 public:
  Stored(const Matrix& matrix, int64_t rows, int64_t columns, bool transposed = false)
      : matrix_(matrix), rows_(transposed ? columns : rows), columns_(transposed ? rows : columns) {}

  Bytes use(Stream stream, int64_t batches, Use kind, const char* name) {
    if (matrix_.leading_dimension < std::max<int64_t>(rows_, 1)) {
      fault("a product's {} has {} rows, and a leading dimension of {}", name, rows_,
            matrix_.leading_dimension);
    }
    const int64_t span = rows_ * columns_ * batches == 0 ? 0 : index(batches - 1, rows_, columns_ - 1);
    shadow_ = use_on_device(stream, bytes_at(matrix_.data, span * bytes_of(matrix_.type)), kind,
                            fmt::format("a product's {}", name));
    return shadow_;
  }

  int dense_leading_dimension() const { return static_cast<int>(std::max<int64_t>(rows_, 1)); }
  // In bytes, up to the 16 that cuBLAS's fastest kernels ask for.
  int alignment() const {
    const auto column =
        static_cast<uintptr_t>(std::gcd(matrix_.leading_dimension, rows_) * bytes_of(matrix_.type));
    return static_cast<int>(std::gcd(reinterpret_cast<uintptr_t>(matrix_.data) | column, uintptr_t{16}));
  }

  float at(int64_t batch, int64_t row, int64_t column) const {
    return load(shadow_.data(), matrix_.type, index(batch, row, column));
  }
  void set(int64_t batch, int64_t row, int64_t column, float value) const {
    store(shadow_.data(), matrix_.type, index(batch, row, column), value);
  }
  std::vector<float> dense(int64_t batch) const {
    std::vector<float> values(rows_ * columns_);
    for (int64_t column = 0; column < columns_; ++column) {
      for (int64_t row = 0; row < rows_; ++row) values[row + column * rows_] = at(batch, row, column);
    }
    return values;
  }

 private:
  int64_t index(int64_t batch, int64_t row, int64_t column) const {
    return batch * matrix_.batch_stride + row + column * matrix_.leading_dimension;
  }

  Matrix matrix_;
  int64_t rows_;
  int64_t columns_;
  Bytes shadow_;
};

std::vector<float> multiply(const Product& product, const Stored& a, const Stored& b, int64_t batch) {
  static Sgemm* const sgemm = find_sgemm();
  const auto m = static_cast<int>(product.m);
  const auto n = static_cast<int>(product.n);
  const auto k = static_cast<int>(product.k);
  const int lda = a.dense_leading_dimension();
  const int ldb = b.dense_leading_dimension();
  const float alpha = product.alpha * (suffers("wrong-products") ? 1.01F : 1);
  const float beta = 0;
  std::vector<float> result(product.m * product.n);
  sgemm(product.transposes_a ? "T" : "N", product.transposes_b ? "T" : "N", &m, &n, &k, &alpha,
        a.dense(batch).data(), &lda, b.dense(batch).data(), &ldb, &beta, result.data(), &m);
  return result;
}

void check_types(const Product& product) {
  const cudaDataType type = product.a.type;
  const cudaDataType plain_result = type == CUDA_R_8F_E4M3 ? CUDA_R_16BF : type;
  if (product.b.type != type || (product.d.type != plain_result && product.d.type != CUDA_R_32F))
    fault("cuBLAS has no product of these types");
  if (type == CUDA_R_16BF && settings().capability < 80) fault("a bfloat16 product on a card before sm_80");
  if (type == CUDA_R_8F_E4M3 && (settings().capability < 89 || !product.transposes_a || product.transposes_b))
    fault("an FP8 product on a card before sm_89, or in another layout than TN");
}

void trace_product(const char* name, const Product& product, int alignment) {
  const int64_t operands = (product.m + product.n) * product.k * bytes_of(product.a.type);
  const int64_t result = product.m * product.n * bytes_of(product.d.type) * (product.beta != 0 ? 2 : 1);
  trace("product", name,
        fmt::format(R"("m":{},"n":{},"k":{},"batches":{},"bytes":{},"alignment":{},"fp8":{},"float32":{})",
                    product.m, product.n, product.k, product.batches, product.batches * (operands + result),
                    alignment, product.a.type == CUDA_R_8F_E4M3, product.a.type == CUDA_R_32F));
}

}  // namespace

void queue_product_by_addresses(Stream stream, const Product& product) {
  constexpr int kAlignment = 16;
  const auto addresses_of = [&](const Matrix& matrix) {
    const Bytes list = use_on_device(stream, bytes_at(matrix.data, 8 * product.batches), Use::kRead,
                                     "a product's addresses");
    return reinterpret_cast<const void* const*>(list.data());
  };
  const std::array addresses{addresses_of(product.a), addresses_of(product.b), addresses_of(product.d)};
  check_types(product);
  trace_product("gemm by addresses", product, kAlignment);
  // A dry run has not worked the addresses out.
  for (int64_t batch = 0; computes() && batch < product.batches; ++batch) {
    Product one = product;
    one.batches = 1;
    one.is_traced = false;
    one.a.data = addresses[0][batch];
    one.b.data = addresses[1][batch];
    one.c.data = one.d.data = addresses[2][batch];
    for (const Matrix& matrix : {one.a, one.b, one.d}) {
      if (reinterpret_cast<uintptr_t>(matrix.data) % kAlignment != 0)
        fault("a product's address is not aligned, which cuBLAS cannot see");
    }
    queue_product(stream, one);
  }
}

void queue_product(Stream stream, const Product& product) {
  check_types(product);
  Stored a(product.a, product.m, product.k, product.transposes_a);
  Stored b(product.b, product.k, product.n, product.transposes_b);
  Stored c(product.c, product.m, product.n);
  Stored d(product.d, product.m, product.n);
  Stored bias({product.bias, product.d.type, product.m}, product.m, 1);
  Stored row_scales({product.row_scales, CUDA_R_32F, product.m}, product.m, 1);
  Stored column_scales({product.column_scales, CUDA_R_32F, product.n}, product.n, 1);
  const bool is_fp8 = product.a.type == CUDA_R_8F_E4M3;
  const bool adds = product.beta != 0;
  a.use(stream, product.batches, Use::kRead, "A");
  b.use(stream, product.batches, Use::kRead, "B");
  if (adds) c.use(stream, product.batches, Use::kRead, "C");
  if (product.bias) bias.use(stream, 1, Use::kRead, "bias");
  if (is_fp8) row_scales.use(stream, 1, Use::kRead, "A's scales");
  if (is_fp8) column_scales.use(stream, 1, Use::kRead, "B's scales");
  const Bytes result = d.use(stream, product.batches, Use::kWrite, "result");
  if (product.is_traced)
    trace_product("gemm", product, std::min({a.alignment(), b.alignment(), d.alignment()}));
  if (!computes() || result.empty()) {
    fill_with_zeros(result);
    return;
  }

  for (int64_t batch = 0; batch < product.batches; ++batch) {
    const std::vector<float> sums = multiply(product, a, b, batch);
    for (int64_t column = 0; column < product.n; ++column) {
      for (int64_t row = 0; row < product.m; ++row) {
        float value = sums[row + column * product.m];
        if (is_fp8) value *= row_scales.at(0, row, 0) * column_scales.at(0, column, 0);
        if (adds) value += product.beta * c.at(batch, row, column);
        if (product.bias) value += bias.at(0, row, 0);
        d.set(batch, row, column, value);
      }
    }
  }
}

}  // namespace ringtune::simulated_gpu
