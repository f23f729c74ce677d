// RUN: netkiln-opt %s --pass legalize | FileCheck %s

// CHECK-LABEL: func.func @reduce(
// CHECK: arith.constant 0xFF800000
// CHECK: linalg.fill
// CHECK: iterator_types = ["parallel", "reduction"]
// CHECK: arith.maximumf
func.func @reduce(%a: tensor<2x3xf32>) -> tensor<2x1xf32> {
  %0 = "kiln.reduce"(%a) {axes = [1], kind = "max"} : (tensor<2x3xf32>) -> tensor<2x1xf32>
  return %0 : tensor<2x1xf32>
}

// CHECK-LABEL: func.func @softmax(
// CHECK: arith.maximumf
// CHECK: arith.subf
// CHECK: math.exp
// CHECK: arith.addf
// CHECK: arith.divf
func.func @softmax(%a: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = "kiln.softmax"(%a) {axis = 1} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: func.func @pool(
// CHECK: tensor.pad %arg0 low[0, 1, 0]
// CHECK: arith.addf
// CHECK: dense<{{.*}}1.0{{.*}}, {{.*}}2.0
// CHECK: arith.divf
func.func @pool(%a: tensor<1x2x1xf32>) -> tensor<1x2x1xf32> {
  %0 = "kiln.pool"(%a) {kind = "mean", layout = "NWC", window = {before = [1], size = [2]}}
      : (tensor<1x2x1xf32>) -> tensor<1x2x1xf32>
  return %0 : tensor<1x2x1xf32>
}

// CHECK-LABEL: func.func @matmul(
// CHECK: tensor<2x3xf16>, tensor<3x4xf16>) outs(%{{.*}} : tensor<2x4xf32>)
// CHECK: arith.mulf
// CHECK: arith.truncf
func.func @matmul(%a: tensor<2x3xf16>, %b: tensor<3x4xf16>) -> tensor<2x4xf16> {
  %0 = "kiln.matmul"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (tensor<2x3xf16>, tensor<3x4xf16>) -> tensor<2x4xf16>
  return %0 : tensor<2x4xf16>
}

// CHECK-LABEL: func.func @conv(
// CHECK: tensor.pad %arg0 low[0, 1, 1, 0] high[0, 1, 1, 0]
// CHECK: tensor<1x7x7x2x2xf32>, tensor<3x3x2x2x3xf32>) outs(%{{.*}} : tensor<1x5x5x2x3xf32>)
// CHECK: arith.mulf
// CHECK: tensor<5x5x6xf32>, tensor<6xf32>)
// CHECK: arith.cmpf olt
// CHECK: arith.cmpf ogt
func.func @conv(%a: tensor<1x5x5x4xf32>, %b: tensor<3x3x2x6xf32>, %c: tensor<6xf32>) -> tensor<1x5x5x6xf32> {
  %0 = "kiln.conv"(%a, %b, %c) {clamp = [0.0, 6.0], groups = 2, filter_layout = "HWIO", layout = "NHWC",
      operandSegmentSizes = array<i32: 1, 1, 1, 0>,
      window = {after = [1, 1], before = [1, 1], size = [3, 3]}}
      : (tensor<1x5x5x4xf32>, tensor<3x3x2x6xf32>, tensor<6xf32>) -> tensor<1x5x5x6xf32>
  return %0 : tensor<1x5x5x6xf32>
}

// CHECK-LABEL: func.func @conv_transpose(
// CHECK: outs(%{{.*}} : tensor<1x4x1x6xf32>)
// CHECK: arith.mulf
func.func @conv_transpose(%a: tensor<1x4x2xf32>, %b: tensor<2x2x3xf32>) -> tensor<1x8x3xf32> {
  %0 = "kiln.conv_transpose"(%a, %b) {filter_layout = "WIO", layout = "NWC",
      window = {size = [2], strides = [2]}}
      : (tensor<1x4x2xf32>, tensor<2x2x3xf32>) -> tensor<1x8x3xf32>
  return %0 : tensor<1x8x3xf32>
}
