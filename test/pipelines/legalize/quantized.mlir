// RUN: netkiln-opt %s --pass legalize | FileCheck %s

// CHECK-LABEL: func.func @conv(
// CHECK: %[[ZERO:.*]] = arith.constant 7 : i8
// CHECK: tensor.yield %[[ZERO]]
// CHECK: tensor<1x7x7x1x4xi8>, tensor<3x3x4x1x6xi8>) outs(%{{.*}} : tensor<1x5x5x1x6xi32>)
// CHECK-NEXT: ^bb0(%{{.*}}: i8, %{{.*}}: i8, %{{.*}}: i32):
// CHECK-NOT: f32
// CHECK: arith.muli
// CHECK-NEXT: arith.addi
func.func @conv(%a: tensor<1x5x5x4xui8>, %b: tensor<3x3x4x6xui8>) -> tensor<1x5x5x6xi32> {
  %0 = "kiln.quantized_conv"(%a, %b) {filter_layout = "HWIO", layout = "NHWC",
      input_zero_point = 7, weight_zero_points = [130],
      window = {after = [1, 1], before = [1, 1], size = [3, 3]}}
      : (tensor<1x5x5x4xui8>, tensor<3x3x4x6xui8>) -> tensor<1x5x5x6xi32>
  return %0 : tensor<1x5x5x6xi32>
}

// CHECK-LABEL: func.func @conv_transpose(
// CHECK: xi8>) outs(%{{.*}} : tensor<1x4x1x6xi32>)
// CHECK: arith.muli
func.func @conv_transpose(%a: tensor<1x4x2xui8>, %b: tensor<2x2x3xui8>) -> tensor<1x8x3xi32> {
  %0 = "kiln.quantized_conv_transpose"(%a, %b) {filter_layout = "WIO", layout = "NWC",
      input_zero_point = 7, weight_zero_points = [130], window = {size = [2], strides = [2]}}
      : (tensor<1x4x2xui8>, tensor<2x2x3xui8>) -> tensor<1x8x3xi32>
  return %0 : tensor<1x8x3xi32>
}

// CHECK-LABEL: func.func @matmul_per_channel(
// CHECK: dense<[1, 2, 3]> : tensor<3xi32>
// CHECK: tensor<2x4xi8>, tensor<4x3xi8>, tensor<3xi32>) outs(%{{.*}} : tensor<2x3xi32>)
// CHECK: arith.extsi
func.func @matmul_per_channel(%a: tensor<2x4xi8>, %b: tensor<4x3xi8>) -> tensor<2x3xi32> {
  %0 = "kiln.quantized_matmul"(%a, %b) {input_zero_point = -1, weight_zero_points = [1, 2, 3]}
      : (tensor<2x4xi8>, tensor<4x3xi8>) -> tensor<2x3xi32>
  return %0 : tensor<2x3xi32>
}

// CHECK-LABEL: func.func @quantize(
// CHECK: arith.divf
// CHECK: arith.bitcast
// CHECK: arith.trunci
func.func @quantize(%a: tensor<4xf32>, %b: tensor<f32>, %c: tensor<ui8>) -> tensor<4xui8> {
  %0 = "kiln.quantize"(%a, %b, %c) : (tensor<4xf32>, tensor<f32>, tensor<ui8>) -> tensor<4xui8>
  return %0 : tensor<4xui8>
}

// CHECK-LABEL: func.func @dequantize(
// CHECK: arith.subi
// CHECK-NEXT: arith.sitofp
// CHECK-NEXT: arith.mulf
func.func @dequantize(%a: tensor<4xui8>, %b: tensor<f32>, %c: tensor<ui8>) -> tensor<4xf32> {
  %0 = "kiln.dequantize"(%a, %b, %c) : (tensor<4xui8>, tensor<f32>, tensor<ui8>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @requantize_in_fixed_point(
// CHECK-NOT: arith.mulf
// CHECK: arith.muli %{{.*}} : i64
// CHECK: arith.shrsi
func.func @requantize_in_fixed_point(%a: tensor<4xi32>, %b: tensor<f32>, %c: tensor<ui8>) -> tensor<4xui8> {
  %0 = "kiln.requantize"(%a, %b, %c) {rounding = "fixed_twice"}
      : (tensor<4xi32>, tensor<f32>, tensor<ui8>) -> tensor<4xui8>
  return %0 : tensor<4xui8>
}

// CHECK-LABEL: func.func @requantize_in_float(
// CHECK: arith.mulf
// CHECK: arith.bitcast
func.func @requantize_in_float(%a: tensor<4xi32>, %b: tensor<f32>, %c: tensor<ui8>) -> tensor<4xui8> {
  %0 = "kiln.requantize"(%a, %b, %c) {rounding = "float"}
      : (tensor<4xi32>, tensor<f32>, tensor<ui8>) -> tensor<4xui8>
  return %0 : tensor<4xui8>
}

// CHECK-LABEL: func.func @add(
// CHECK: arith.constant 2097152 : i32
// CHECK: arith.constant 1048576 : i32
// CHECK-NOT: f32
// CHECK: arith.trunci
func.func @add(%a: tensor<4xui8>, %b: tensor<4xui8>) -> tensor<4xui8> {
  %0 = "kiln.quantized_add"(%a, %b) {ratios = [0.5, 0.25], zero_points = [1, 2, 3]}
      : (tensor<4xui8>, tensor<4xui8>) -> tensor<4xui8>
  return %0 : tensor<4xui8>
}
