// RUN: not netkiln-opt %s --split-input-file 2>&1 | FileCheck %s

// CHECK: line 5: kiln.frobnicate: the dialect has no such op
func.func @unknown(%x: tensor<2xf32>) {
  %0 = "kiln.frobnicate"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----
// CHECK: kiln.add: expected 2 operands: lhs, rhs
func.func @operand_count(%a: tensor<2xf32>) {
  %0 = "kiln.add"(%a) : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----
// CHECK: kiln.exp: the result is 2xf32, not 3xf32
func.func @result_type(%a: tensor<2xf32>) {
  %0 = "kiln.exp"(%a) : (tensor<2xf32>) -> tensor<3xf32>
  return
}

// -----
// CHECK: kiln.exp: each ? needs its size
func.func @dynamic_shape(%a: tensor<?xf32>) {
  %0 = "kiln.exp"(%a) : (tensor<?xf32>) -> tensor<?xf32>
  return
}

// -----
// CHECK: kiln.exp: the element type f8E5M2 is not supported
func.func @element_type(%a: tensor<2xf8E5M2>) {
  %0 = "kiln.exp"(%a) : (tensor<2xf8E5M2>) -> tensor<2xf8E5M2>
  return
}

// -----
// CHECK: kiln.exp: expected floating-point values, not 2xi32
func.func @integer_exp(%a: tensor<2xi32>) {
  %0 = "kiln.exp"(%a) : (tensor<2xi32>) -> tensor<2xi32>
  return
}

// -----
// CHECK: kiln.add: element types differ: 2xf32 and 2xi32
func.func @mixed_types(%a: tensor<2xf32>, %b: tensor<2xi32>) {
  %0 = "kiln.add"(%a, %b) : (tensor<2xf32>, tensor<2xi32>) -> tensor<2xf32>
  return
}

// -----
// CHECK: kiln.add: ranks differ
func.func @mixed_ranks(%a: tensor<2x2xf32>, %b: tensor<2xf32>) {
  %0 = "kiln.add"(%a, %b) : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
  return
}

// -----
// CHECK: kiln.mul: shapes (2,) and (3,) do not broadcast
func.func @no_broadcast(%a: tensor<2xf32>, %b: tensor<3xf32>) {
  %0 = "kiln.mul"(%a, %b) : (tensor<2xf32>, tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----
// CHECK: kiln.transpose: attribute 'permutation' is missing
func.func @missing_attribute(%a: tensor<2xf32>) {
  %0 = "kiln.transpose"(%a) : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----
// CHECK: kiln.clamp: unknown attribute 'lo'
func.func @unknown_attribute(%a: tensor<2xf32>) {
  %0 = "kiln.clamp"(%a) {lo = 0.0} : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----
// CHECK: kiln.softmax: attribute 'axis': expected a builtin.integer attribute
func.func @mistyped_attribute(%a: tensor<2xf32>) {
  %0 = "kiln.softmax"(%a) {axis = "0"} : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----
// CHECK: kiln.reduce: attribute 'kind': expected one of 'sum', 'product', 'max', 'min', not 'median'
func.func @unknown_choice(%a: tensor<2xf32>) {
  %0 = "kiln.reduce"(%a) {axes = [0], kind = "median"} : (tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----
// CHECK: kiln.transpose: (0, 0) is not an order of the axes of 2x2xf32
func.func @permutation(%a: tensor<2x2xf32>) {
  %0 = "kiln.transpose"(%a) {permutation = [0, 0]} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return
}

// -----
// CHECK: kiln.reshape: cannot reshape 6xf32 to (4,)
func.func @reshape(%a: tensor<6xf32>) {
  %0 = "kiln.reshape"(%a) {shape = [4]} : (tensor<6xf32>) -> tensor<4xf32>
  return
}

// -----
// CHECK: kiln.concat: cannot join 2x3xf32 and 2x4xf32 along axis 0
func.func @concat(%a: tensor<2x3xf32>, %b: tensor<2x4xf32>) {
  %0 = "kiln.concat"(%a, %b) {axis = 0} : (tensor<2x3xf32>, tensor<2x4xf32>) -> tensor<4x3xf32>
  return
}

// -----
// CHECK: kiln.slice: the slice reaches outside 5xf32
func.func @slice(%a: tensor<5xf32>) {
  %0 = "kiln.slice"(%a) {sizes = [3], starts = [1], steps = [2]} : (tensor<5xf32>) -> tensor<3xf32>
  return
}

// -----
// CHECK: kiln.layout_transform: 'NC4h' is not a layout
func.func @layout(%a: tensor<2x4xf32>) {
  %0 = "kiln.layout_transform"(%a) {source = "NC", target = "NC4h"}
      : (tensor<2x4xf32>) -> tensor<2x4x4xf32>
  return
}

// -----
// CHECK: kiln.matmul: operandSegmentSizes must say which of lhs, rhs, bias, residual are present
func.func @segments(%a: tensor<2x2xf32>, %b: tensor<2x2xf32>) {
  %0 = "kiln.matmul"(%a, %b) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return
}

// -----
// CHECK: kiln.matmul: cannot multiply 2x3xf32 by 2x3xf32
func.func @matmul(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) {
  %0 = "kiln.matmul"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----
// CHECK: kiln.conv: the input has 3 channels, but the filter 8x4x1x1xf32 in 1 group(s) reads 4
func.func @channels(%a: tensor<1x3x5x5xf32>, %b: tensor<8x4x1x1xf32>) {
  %0 = "kiln.conv"(%a, %b) {filter_layout = "OIHW", layout = "NCHW", operandSegmentSizes = array<i32: 1, 1, 0, 0>, window = {size = [1, 1]}}
      : (tensor<1x3x5x5xf32>, tensor<8x4x1x1xf32>) -> tensor<1x8x5x5xf32>
  return
}

// -----
// CHECK: kiln.pool: a window of (3,) does not fit in an image of (2,)
func.func @window(%a: tensor<1x2x4xf32>) {
  %0 = "kiln.pool"(%a) {kind = "max", layout = "NWC", window = {size = [3]}}
      : (tensor<1x2x4xf32>) -> tensor<1x1x4xf32>
  return
}

// -----
// CHECK: kiln.pool: attribute 'window': the window's strides must be 1 or more
func.func @stride(%a: tensor<1x2x4xf32>) {
  %0 = "kiln.pool"(%a) {kind = "max", layout = "NWC", window = {size = [1], strides = [0]}}
      : (tensor<1x2x4xf32>) -> tensor<1x2x4xf32>
  return
}

// -----
// CHECK: kiln.gather: expected integers, not 2xf32
func.func @float_indices(%a: tensor<4xf32>, %b: tensor<2xf32>) {
  %0 = "kiln.gather"(%a, %b) {axis = 0} : (tensor<4xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----
// CHECK: kiln.quantized_matmul: a zero point is outside the range of int8
func.func @zero_point(%a: tensor<2x2xi8>, %b: tensor<2x2xi8>) {
  %0 = "kiln.quantized_matmul"(%a, %b) {input_zero_point = 200, weight_zero_points = [0]}
      : (tensor<2x2xi8>, tensor<2x2xi8>) -> tensor<2x2xi32>
  return
}
