// RUN: netkiln-opt --print-irdl > %t.irdl
// RUN: iree-opt --irdl-file=%t.irdl --split-input-file --verify-diagnostics %s

func.func @unknown(%a: tensor<2xf32>) {
  // expected-error @+1 {{unregistered operation 'kiln.frobnicate'}}
  %0 = "kiln.frobnicate"(%a) : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----
func.func @operand_count(%a: tensor<2xf32>) {
  // expected-error @+1 {{op expects exactly 2 operands, but got 1}}
  %0 = "kiln.add"(%a) : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----
func.func @missing_attribute(%a: tensor<2xf32>) {
  // expected-error @+1 {{attribute "axis" is expected but not provided}}
  %0 = "kiln.softmax"(%a) : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----
func.func @mistyped_attribute(%a: tensor<2xf32>) {
  // expected-error @+1 {{expected base attribute 'builtin.integer'}}
  %0 = "kiln.softmax"(%a) {axis = "0"} : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----
func.func @not_a_tensor(%a: f32) {
  // expected-error @+1 {{expected base type 'builtin.tensor'}}
  %0 = "kiln.exp"(%a) : (f32) -> f32
  return
}

// -----
func.func @result_of_a_statement(%n: tensor<i64>) {
  "kiln.measure"(%n) {symbols = ["#0"]} : (tensor<i64>) -> ()
  // expected-error @+1 {{op expects exactly 0 results, but got 1}}
  %0 = "kiln.measure"(%n) {symbols = ["#1"]} : (tensor<i64>) -> tensor<i64>
  return
}
