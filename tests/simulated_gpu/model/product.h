#pragma once

#include <library_types.h>

#include "tests/simulated_gpu/model/order.h"

namespace ringtune::simulated_gpu {

// Column-major, as cuBLAS takes it.
struct Matrix {
  const void* data;
  cudaDataType type;
  int64_t leading_dimension;
  int64_t batch_stride = 0;
};

// d = alpha * a * b + beta * c + bias, where d has m rows and n columns, and the bias one value for each row.
struct Product {
  bool transposes_a;
  bool transposes_b;
  int64_t m;
  int64_t n;
  int64_t k;
  float alpha;
  Matrix a;
  Matrix b;
  float beta;
  Matrix c;
  Matrix d;
  int64_t batches = 1;
  const void* bias = nullptr;
  // In FP8: a float32 factor for each row of a * b, and one for each column.
  const void* row_scales = nullptr;
  const void* column_scales = nullptr;
  bool is_traced = true;
};

// What cuBLAS would refuse is a fault.
void queue_product(Stream stream, const Product& product);
// Here each matrix's `data` is an array of addresses on the device, with one for each of the batches.
void queue_product_by_addresses(Stream stream, const Product& product);

}  // namespace ringtune::simulated_gpu
