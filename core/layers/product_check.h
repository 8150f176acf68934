#pragma once

#include "core/layers/pass.h"

namespace ringtune {

// Runs each kind of matrix product that training uses, in the forward and in the backward thread, and checks
// the results. On a GPU this creates both threads' cuBLAS handles and workspaces while there is room for
// them.
void check_matrix_products(const Compute& compute);

// The same for a product in FP8, with a scale for each row and each column.
void check_fp8_product(const Compute& compute);

}  // namespace ringtune
