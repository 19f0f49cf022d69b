// The evaluator's nodes that combine many elements into one. Floats accumulate in double and are
// rounded once. Expressions have no variables left but axes.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// `extents` are the current values of `how.extents`.
Tensor evaluate_reduce(const Tensor& operand, const Dims& shape, const Dims& extents,
                       const node::Reduce& how);
Tensor evaluate_contract(const Tensor& left, const Tensor& right, DType dtype, const Dims& shape,
                         const Dims& extents, const node::Contract& how);
Tensor evaluate_scan(const Tensor& operand, const node::Scan& how);
Tensor evaluate_sort(const Tensor& operand, const Dims& shape, const node::Sort& how);

}  // namespace ingot
