// RUN: netkiln-opt %s --pass form-groups --target x86-64-v3 | FileCheck %s --check-prefixes CHECK,CPU
// RUN: netkiln-opt %s --pass form-groups --target cuda | FileCheck %s --check-prefixes CHECK,GPU
// RUN: netkiln-opt %s --pass form-groups --pass form-groups --target cuda | FileCheck %s --check-prefixes CHECK,GPU

!matrix = tensor<8x8xf32>

// An epilogue may read the anchor twice.
// CHECK-LABEL: func.func @epilogue(
// CHECK-NEXT: %[[GROUP:.*]] = "kiln.group"()
// CHECK-NEXT: %[[SUMS:.*]] = "kiln.matmul"
// CHECK-NEXT: %[[GATE:.*]] = "kiln.tanh"(%[[SUMS]])
// CHECK-NEXT: %[[GATED:.*]] = "kiln.mul"(%[[SUMS]], %[[GATE]])
// CHECK-NEXT: "kiln.yield"(%[[GATED]])
// CHECK: return %[[GROUP]]
func.func @epilogue(%x: !matrix) -> !matrix {
  %0 = "kiln.matmul"(%x, %x) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!matrix, !matrix) -> !matrix
  %1 = "kiln.tanh"(%0) : (!matrix) -> !matrix
  %2 = "kiln.mul"(%0, %1) : (!matrix, !matrix) -> !matrix
  return %2 : !matrix
}

// A value that is read from outside ends its group.
// CHECK-LABEL: func.func @shared(
// CHECK: %[[SUMS:.*]] = "kiln.matmul"
// CHECK-NEXT: "kiln.yield"(%[[SUMS]])
// CHECK: "kiln.tanh"
func.func @shared(%x: !matrix) -> (!matrix, !matrix) {
  %0 = "kiln.matmul"(%x, %x) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!matrix, !matrix) -> !matrix
  %1 = "kiln.tanh"(%0) : (!matrix) -> !matrix
  return %0, %1 : !matrix, !matrix
}

// CHECK-LABEL: func.func @transposed_rows(
// CHECK: "kiln.matmul"
// CHECK-NEXT: %[[MOVED:.*]] = "kiln.transpose"
// CHECK-NEXT: "kiln.yield"(%[[MOVED]])
func.func @transposed_rows(%x: tensor<2x3x8xf32>, %w: !matrix) -> tensor<3x2x8xf32> {
  %0 = "kiln.matmul"(%x, %w) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (tensor<2x3x8xf32>, !matrix) -> tensor<2x3x8xf32>
  %1 = "kiln.transpose"(%0) {permutation = [1, 0, 2]} : (tensor<2x3x8xf32>) -> tensor<3x2x8xf32>
  return %1 : tensor<3x2x8xf32>
}

// Only the CPU has a kernel for the pair.
// CHECK-LABEL: func.func @two_anchors(
// CHECK: "kiln.conv"
// CHECK-NEXT: "kiln.clamp"
// CPU-NEXT: "kiln.conv"
// GPU-NEXT: "kiln.yield"
!wide = tensor<1x56x56x96xf32>
func.func @two_anchors(%x: tensor<1x56x56x16xf32>, %w: tensor<1x1x16x96xf32>, %v: tensor<3x3x1x96xf32>) -> !wide {
  %0 = "kiln.conv"(%x, %w) {filter_layout = "HWIO", layout = "NHWC", window = {size = [1, 1]},
      operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (tensor<1x56x56x16xf32>, tensor<1x1x16x96xf32>) -> !wide
  %1 = "kiln.clamp"(%0) {low = 0.0} : (!wide) -> !wide
  %2 = "kiln.conv"(%1, %v) {filter_layout = "HWIO", layout = "NHWC", groups = 96,
      window = {after = [1, 1], before = [1, 1], size = [3, 3]},
      operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!wide, tensor<3x3x1x96xf32>) -> !wide
  return %2 : !wide
}

// No group spans a loop's boundary, which would repeat the outer product at each step.
// CHECK-LABEL: func.func @loop(
// CHECK: %[[OUTER:.*]] = "kiln.matmul"(%arg0, %arg0)
// CHECK-NEXT: "kiln.yield"(%[[OUTER]])
// CHECK: "kiln.loop"
// CHECK: "kiln.group"
// CHECK-NEXT: "kiln.matmul"
// CHECK-NEXT: "kiln.add"
func.func @loop(%x: !matrix, %n: tensor<i64>) -> !matrix {
  %0 = "kiln.matmul"(%x, %x) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!matrix, !matrix) -> !matrix
  %1 = "kiln.loop"(%n, %x) ({
  ^step(%i: tensor<i64>, %h: !matrix):
    %2 = "kiln.matmul"(%h, %x) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!matrix, !matrix) -> !matrix
    %3 = "kiln.add"(%0, %2) : (!matrix, !matrix) -> !matrix
    "kiln.yield"(%3) : (!matrix) -> ()
  }) : (tensor<i64>, !matrix) -> !matrix
  return %1 : !matrix
}
