// RUN: netkiln-opt %s --pass select-kernels --target x86-64-v4 | FileCheck %s

// CHECK-LABEL: func.func @conv(
// CHECK-NOT: kiln.pad
// CHECK: target = "BOI{{[0-9]+}}o"
// CHECK: flow.dispatch @conv_3x3
func.func @conv(%a: tensor<1x8x8x16xf32>, %b: tensor<3x3x16x64xf32>) -> tensor<1x8x8x64xf32> {
  %0 = "kiln.conv"(%a, %b) {filter_layout = "HWIO", layout = "NHWC",
      operandSegmentSizes = array<i32: 1, 1, 0, 0>,
      window = {after = [1, 1], before = [1, 1], size = [3, 3]}}
      : (tensor<1x8x8x16xf32>, tensor<3x3x16x64xf32>) -> tensor<1x8x8x64xf32>
  return %0 : tensor<1x8x8x64xf32>
}

// CHECK-LABEL: func.func @few_channels(
// CHECK-NOT: kiln.pad
// CHECK: flow.dispatch @narrow_3x3
func.func @few_channels(%a: tensor<1x8x8x3xf32>, %b: tensor<3x3x3x64xf32>) -> tensor<1x8x8x64xf32> {
  %0 = "kiln.conv"(%a, %b) {filter_layout = "HWIO", layout = "NHWC",
      operandSegmentSizes = array<i32: 1, 1, 0, 0>,
      window = {after = [1, 1], before = [1, 1], size = [3, 3]}}
      : (tensor<1x8x8x3xf32>, tensor<3x3x3x64xf32>) -> tensor<1x8x8x64xf32>
  return %0 : tensor<1x8x8x64xf32>
}

// CHECK-LABEL: func.func @pointwise(
// CHECK: flow.dispatch @matmul
func.func @pointwise(%a: tensor<1x8x8x16xf32>, %b: tensor<1x1x16x64xf32>) -> tensor<1x8x8x64xf32> {
  %0 = "kiln.conv"(%a, %b) {filter_layout = "HWIO", layout = "NHWC",
      operandSegmentSizes = array<i32: 1, 1, 0, 0>, window = {size = [1, 1]}}
      : (tensor<1x8x8x16xf32>, tensor<1x1x16x64xf32>) -> tensor<1x8x8x64xf32>
  return %0 : tensor<1x8x8x64xf32>
}

// CHECK-LABEL: func.func @depthwise(
// CHECK-NEXT: flow.dispatch @depthwise
func.func @depthwise(%a: tensor<1x8x8x20xf32>, %b: tensor<3x3x1x20xf32>) -> tensor<1x8x8x20xf32> {
  %0 = "kiln.conv"(%a, %b) {groups = 20, filter_layout = "HWIO", layout = "NHWC",
      operandSegmentSizes = array<i32: 1, 1, 0, 0>,
      window = {after = [1, 1], before = [1, 1], size = [3, 3]}}
      : (tensor<1x8x8x20xf32>, tensor<3x3x1x20xf32>) -> tensor<1x8x8x20xf32>
  return %0 : tensor<1x8x8x20xf32>
}

// CHECK-LABEL: func.func @pool(
// CHECK-NEXT: flow.dispatch @[[POOL:max_pool_[0-9]+]]
func.func @pool(%a: tensor<1x8x8x20xf32>) -> tensor<1x8x8x20xf32> {
  %0 = "kiln.pool"(%a) {kind = "max", layout = "NHWC",
      window = {after = [1, 1], before = [1, 1], size = [3, 3]}}
      : (tensor<1x8x8x20xf32>) -> tensor<1x8x8x20xf32>
  return %0 : tensor<1x8x8x20xf32>
}

// CHECK-LABEL: func.func @equal_kernels_are_shared(
// CHECK-NEXT: flow.dispatch @[[POOL]]
func.func @equal_kernels_are_shared(%a: tensor<1x8x8x20xf32>) -> tensor<1x8x8x20xf32> {
  %0 = "kiln.pool"(%a) {kind = "max", layout = "NHWC",
      window = {after = [1, 1], before = [1, 1], size = [3, 3]}}
      : (tensor<1x8x8x20xf32>) -> tensor<1x8x8x20xf32>
  return %0 : tensor<1x8x8x20xf32>
}

// CHECK-LABEL: func.func @other_types_are_left(
// CHECK-NEXT: kiln.matmul
func.func @other_types_are_left(%a: tensor<2x3xf64>, %b: tensor<3x4xf64>) -> tensor<2x4xf64> {
  %0 = "kiln.matmul"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (tensor<2x3xf64>, tensor<3x4xf64>) -> tensor<2x4xf64>
  return %0 : tensor<2x4xf64>
}
