// RUN: netkiln-opt %s --pass select-kernels --target x86-64-v4 | FileCheck %s

// CHECK-LABEL: func.func @shallow(
// CHECK: target = "BOI64o"
func.func @shallow(%a: tensor<48x512xf32>, %b: tensor<512x512xf32>) -> tensor<48x512xf32> {
  %0 = "kiln.matmul"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (tensor<48x512xf32>, tensor<512x512xf32>) -> tensor<48x512xf32>
  return %0 : tensor<48x512xf32>
}

// A block of 64 channels would take 1.2 MB.
// CHECK-LABEL: func.func @deep(
// CHECK: target = "BOI32o"
func.func @deep(%a: tensor<48x4608xf32>, %b: tensor<4608x512xf32>) -> tensor<48x512xf32> {
  %0 = "kiln.matmul"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (tensor<48x4608xf32>, tensor<4608x512xf32>) -> tensor<48x512xf32>
  return %0 : tensor<48x512xf32>
}

// CHECK-LABEL: func.func @read_once(
// CHECK: target = "BOI64o"
func.func @read_once(%a: tensor<6x4608xf32>, %b: tensor<4608x512xf32>) -> tensor<6x512xf32> {
  %0 = "kiln.matmul"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (tensor<6x4608xf32>, tensor<4608x512xf32>) -> tensor<6x512xf32>
  return %0 : tensor<6x512xf32>
}

// CHECK-LABEL: func.func @too_deep_for_any_block(
// CHECK: target = "BOI64o"
func.func @too_deep_for_any_block(%a: tensor<48x25088xf32>, %b: tensor<25088x512xf32>)
    -> tensor<48x512xf32> {
  %0 = "kiln.matmul"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (tensor<48x25088xf32>, tensor<25088x512xf32>) -> tensor<48x512xf32>
  return %0 : tensor<48x512xf32>
}
