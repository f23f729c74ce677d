// RUN: netkiln-opt %s --pass fuse | FileCheck %s

!image = tensor<1x2x4xf32>
!filter = tensor<2x2x1xf32>
!matrix = tensor<2x2xf32>

// A batch norm is a scale and a shift.
// CHECK-LABEL: func.func @conv_norm_residual_relu
// CHECK-DAG: %[[FILTER:.*]] = "kiln.constant"() {value = dense<{{.*}}2.0{{.*}}2.0{{.*}}3.0{{.*}}3.0{{.*}}> : tensor<2x2x1xf32>}
// CHECK-DAG: %[[BIAS:.*]] = "kiln.constant"() {value = dense<[2.100000e+01, 3.100000e+01]>
// CHECK: %[[CONV:.*]] = "kiln.conv"(%arg0, %[[FILTER]], %[[BIAS]], %arg0) {clamp = [0.0
// CHECK-NEXT: return %[[CONV]]
func.func @conv_norm_residual_relu(%x: !image) -> !image {
  %filter = "kiln.constant"() {value = dense<1.0> : !filter} : () -> !filter
  %bias = "kiln.constant"() {value = dense<10.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %scale = "kiln.constant"() {value = dense<[[[2.0], [3.0]]]> : tensor<1x2x1xf32>} : () -> tensor<1x2x1xf32>
  %shift = "kiln.constant"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "kiln.conv"(%x, %filter, %bias) {filter_layout = "OIW", layout = "NCW", window = {size = [1]},
      operandSegmentSizes = array<i32: 1, 1, 1, 0>} : (!image, !filter, tensor<2xf32>) -> !image
  %1 = "kiln.mul"(%0, %scale) : (!image, tensor<1x2x1xf32>) -> !image
  %2 = "kiln.add"(%shift, %1) : (tensor<f32>, !image) -> !image
  %3 = "kiln.add"(%x, %2) : (!image, !image) -> !image
  %4 = "kiln.clamp"(%3) {low = 0.0} : (!image) -> !image
  return %4 : !image
}

// CHECK-LABEL: func.func @shared_results_stay
// CHECK: kiln.clamp
func.func @shared_results_stay(%x: !matrix) -> (!matrix, !matrix) {
  %0 = "kiln.matmul"(%x, %x) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!matrix, !matrix) -> !matrix
  %1 = "kiln.clamp"(%0) {low = 0.0} : (!matrix) -> !matrix
  return %0, %1 : !matrix, !matrix
}

// CHECK-LABEL: func.func @nothing_moves_before_an_activation
// CHECK: "kiln.matmul"(%arg0, %arg0) {clamp
// CHECK-NEXT: kiln.add
func.func @nothing_moves_before_an_activation(%x: !matrix) -> !matrix {
  %0 = "kiln.matmul"(%x, %x) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!matrix, !matrix) -> !matrix
  %1 = "kiln.clamp"(%0) {low = 0.0} : (!matrix) -> !matrix
  %2 = "kiln.add"(%1, %x) : (!matrix, !matrix) -> !matrix
  return %2 : !matrix
}

// CHECK-LABEL: func.func @scales_per_row_or_infinite_stay
// CHECK-COUNT-2: kiln.mul
func.func @scales_per_row_or_infinite_stay(%x: !matrix) -> (!matrix, !matrix) {
  %w = "kiln.constant"() {value = dense<1.0> : !matrix} : () -> !matrix
  %rows = "kiln.constant"() {value = dense<[[2.0], [3.0]]> : tensor<2x1xf32>} : () -> tensor<2x1xf32>
  %infinity = "kiln.constant"() {value = dense<0x7F800000> : tensor<f32>} : () -> tensor<f32>
  %0 = "kiln.matmul"(%x, %w) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!matrix, !matrix) -> !matrix
  %1 = "kiln.matmul"(%x, %w) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!matrix, !matrix) -> !matrix
  %2 = "kiln.mul"(%0, %rows) : (!matrix, tensor<2x1xf32>) -> !matrix
  %3 = "kiln.mul"(%1, %infinity) : (!matrix, tensor<f32>) -> !matrix
  return %2, %3 : !matrix, !matrix
}
