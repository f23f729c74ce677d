// RUN: netkiln-opt %s --pass sink-dequantize | FileCheck %s

// CHECK-LABEL: func.func @scales_move_with_their_codes
// CHECK-DAG: %[[CODES:.*]] = "kiln.transpose"(%arg0){{.*}} -> tensor<3x2xi8>
// CHECK-DAG: %[[SCALES:.*]] = "kiln.constant"{{.*}} -> tensor<1x2xf32>
// CHECK: "kiln.dequantize"(%[[CODES]], %[[SCALES]],
func.func @scales_move_with_their_codes(%codes: tensor<2x3xi8>) -> tensor<3x2xf32> {
  %scales = "kiln.constant"() {value = dense<[[0.5], [2.0]]> : tensor<2x1xf32>} : () -> tensor<2x1xf32>
  %zero = "kiln.constant"() {value = dense<0> : tensor<i8>} : () -> tensor<i8>
  %0 = "kiln.dequantize"(%codes, %scales, %zero) : (tensor<2x3xi8>, tensor<2x1xf32>, tensor<i8>) -> tensor<2x3xf32>
  %1 = "kiln.transpose"(%0) {permutation = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// CHECK-LABEL: func.func @only_the_rows_looked_up_are_decoded
// CHECK: %[[ROWS:.*]] = "kiln.gather"(%arg0, %arg1){{.*}} -> tensor<2x4xi8>
// CHECK: "kiln.dequantize"(%[[ROWS]],
func.func @only_the_rows_looked_up_are_decoded(%codes: tensor<99x4xi8>, %rows: tensor<2xi64>) -> tensor<2x4xf32> {
  %scale = "kiln.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %zero = "kiln.constant"() {value = dense<0> : tensor<i8>} : () -> tensor<i8>
  %0 = "kiln.dequantize"(%codes, %scale, %zero) : (tensor<99x4xi8>, tensor<f32>, tensor<i8>) -> tensor<99x4xf32>
  %1 = "kiln.gather"(%0, %rows) {axis = 0} : (tensor<99x4xf32>, tensor<2xi64>) -> tensor<2x4xf32>
  return %1 : tensor<2x4xf32>
}

// CHECK-LABEL: func.func @largest_code(
// CHECK: "kiln.pool"(%arg0)
// CHECK-NEXT: kiln.dequantize
func.func @largest_code(%codes: tensor<1x4x2xi8>) -> tensor<1x3x2xf32> {
  %scale = "kiln.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %zero = "kiln.constant"() {value = dense<3> : tensor<i8>} : () -> tensor<i8>
  %0 = "kiln.dequantize"(%codes, %scale, %zero)
      : (tensor<1x4x2xi8>, tensor<f32>, tensor<i8>) -> tensor<1x4x2xf32>
  %1 = "kiln.pool"(%0) {kind = "max", layout = "NWC", window = {size = [2]}}
      : (tensor<1x4x2xf32>) -> tensor<1x3x2xf32>
  return %1 : tensor<1x3x2xf32>
}
