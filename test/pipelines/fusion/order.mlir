// RUN: netkiln-opt %s --split-input-file --pass form-groups --target x86-64-v3 | FileCheck %s

// One graph, written in two orders. Either anchor could take the sum and the ReLU. In both, that of
// the first operand does, and the other keeps its own epilogue.

// CHECK-LABEL: func.func @product_first(
// CHECK: %[[OTHER:.*]] = "kiln.group"()
// CHECK-NEXT: "kiln.softmax"
// CHECK-NEXT: "kiln.exp"
// CHECK-NEXT: "kiln.yield"
// CHECK: "kiln.group"()
// CHECK-NEXT: "kiln.matmul"
// CHECK-NEXT: %[[OWN:.*]] = "kiln.tanh"
// CHECK-NEXT: "kiln.add"(%[[OWN]], %[[OTHER]])
// CHECK-NEXT: "kiln.clamp"
// CHECK-NEXT: "kiln.yield"
!matrix = tensor<8x8xf32>
func.func @product_first(%x: !matrix) -> !matrix {
  %a = "kiln.matmul"(%x, %x) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!matrix, !matrix) -> !matrix
  %b = "kiln.tanh"(%a) : (!matrix) -> !matrix
  %c = "kiln.softmax"(%x) {axis = 1} : (!matrix) -> !matrix
  %d = "kiln.exp"(%c) : (!matrix) -> !matrix
  %e = "kiln.add"(%b, %d) : (!matrix, !matrix) -> !matrix
  %f = "kiln.clamp"(%e) {low = 0.0} : (!matrix) -> !matrix
  return %f : !matrix
}

// -----
// CHECK-LABEL: func.func @softmax_first(
// CHECK: %[[OTHER:.*]] = "kiln.group"()
// CHECK-NEXT: "kiln.softmax"
// CHECK-NEXT: "kiln.exp"
// CHECK-NEXT: "kiln.yield"
// CHECK: "kiln.group"()
// CHECK-NEXT: "kiln.matmul"
// CHECK-NEXT: %[[OWN:.*]] = "kiln.tanh"
// CHECK-NEXT: "kiln.add"(%[[OWN]], %[[OTHER]])
// CHECK-NEXT: "kiln.clamp"
// CHECK-NEXT: "kiln.yield"
!matrix = tensor<8x8xf32>
func.func @softmax_first(%x: !matrix) -> !matrix {
  %c = "kiln.softmax"(%x) {axis = 1} : (!matrix) -> !matrix
  %a = "kiln.matmul"(%x, %x) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!matrix, !matrix) -> !matrix
  %d = "kiln.exp"(%c) : (!matrix) -> !matrix
  %b = "kiln.tanh"(%a) : (!matrix) -> !matrix
  %e = "kiln.add"(%b, %d) : (!matrix, !matrix) -> !matrix
  %f = "kiln.clamp"(%e) {low = 0.0} : (!matrix) -> !matrix
  return %f : !matrix
}
