// What each call of a case must give, and how closely.
#pragma once

#include <vector>

#include "tests/random/case.h"

namespace ingot::testing {

class Reference {
 public:
  /// The case must outlive this.
  explicit Reference(const Case& subject);

  /// Throws `Error`, naming the first element that is wrong. `outputs` leaves out the states.
  void compare(size_t call, const std::vector<Tensor>& outputs);

 private:
  void compare_output(size_t call, int port, const Tensor& actual);
  std::vector<double> rounding_errors(size_t call, int port);

  const Case& subject_;
  std::vector<std::vector<Estimate>> values_;    // by call and port
  std::vector<std::vector<Estimate>> analysed_;  // the same with errors, once those are needed
};

}  // namespace ingot::testing
