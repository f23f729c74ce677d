// RUN: netkiln-opt %s --pass recover-layers | FileCheck %s

!rows = tensor<2x2xf32>
!scalar = tensor<f32>

// CHECK-LABEL: func.func @gelu
// CHECK-NEXT: %[[Y:.*]] = "kiln.gelu"(%arg0)
// CHECK-NEXT: return %[[Y]]
func.func @gelu(%x: !rows) -> !rows {
  %root = "kiln.constant"() {value = dense<1.4142135> : !scalar} : () -> !scalar
  %one = "kiln.constant"() {value = dense<1.0> : !scalar} : () -> !scalar
  %half = "kiln.constant"() {value = dense<0.5> : !scalar} : () -> !scalar
  %0 = "kiln.div"(%x, %root) : (!rows, !scalar) -> !rows
  %1 = "kiln.erf"(%0) : (!rows) -> !rows
  %2 = "kiln.add"(%1, %one) : (!rows, !scalar) -> !rows
  %3 = "kiln.mul"(%x, %2) : (!rows, !rows) -> !rows
  %4 = "kiln.mul"(%3, %half) : (!rows, !scalar) -> !rows
  return %4 : !rows
}

// CHECK-LABEL: func.func @attention
// CHECK-NEXT: "kiln.attention"(%arg0, %arg1, %arg2) {{.*}}scale = 2.5{{0*}}e-01
// CHECK-NEXT: return
func.func @attention(%q: !rows, %k: !rows, %v: !rows) -> !rows {
  %four = "kiln.constant"() {value = dense<4.0> : !scalar} : () -> !scalar
  %0 = "kiln.matmul"(%q, %k) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!rows, !rows) -> !rows
  %1 = "kiln.div"(%0, %four) : (!rows, !scalar) -> !rows
  %2 = "kiln.softmax"(%1) {axis = 1} : (!rows) -> !rows
  %3 = "kiln.matmul"(%2, %v) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!rows, !rows) -> !rows
  return %3 : !rows
}

// CHECK-LABEL: func.func @weights_that_are_returned_stay
// CHECK-NOT: kiln.attention
func.func @weights_that_are_returned_stay(%q: !rows) -> (!rows, !rows) {
  %0 = "kiln.matmul"(%q, %q) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!rows, !rows) -> !rows
  %1 = "kiln.softmax"(%0) {axis = 1} : (!rows) -> !rows
  %2 = "kiln.matmul"(%1, %q) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!rows, !rows) -> !rows
  return %1, %2 : !rows, !rows
}

// CHECK-LABEL: func.func @channel_shuffle(
// CHECK-NEXT: dense<[0, 3, 1, 4, 2, 5]>
// CHECK-NEXT: kiln.gather
// CHECK-NEXT: return
func.func @channel_shuffle(%x: tensor<1x6x4xf32>) -> tensor<1x6x4xf32> {
  %0 = "kiln.reshape"(%x) {shape = [1, 2, 3, 4]} : (tensor<1x6x4xf32>) -> tensor<1x2x3x4xf32>
  %1 = "kiln.transpose"(%0) {permutation = [0, 2, 1, 3]}
      : (tensor<1x2x3x4xf32>) -> tensor<1x3x2x4xf32>
  %2 = "kiln.reshape"(%1) {shape = [1, 6, 4]} : (tensor<1x3x2x4xf32>) -> tensor<1x6x4xf32>
  return %2 : tensor<1x6x4xf32>
}
