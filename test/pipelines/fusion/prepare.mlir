// RUN: netkiln-opt %s --pass prepare-kernels --target x86-64-v3 | FileCheck %s --check-prefixes CHECK,AVX2
// RUN: netkiln-opt %s --pass prepare-kernels --target cuda | FileCheck %s --check-prefixes CHECK,CUDA

// What a product has fused becomes elementwise ops again, and so can join an epilogue.
// CHECK-LABEL: func.func @unfused(
// CHECK-NEXT: %[[SUMS:.*]] = "kiln.matmul"(%arg0, %arg1) {operandSegmentSizes
// CHECK: %[[BIASED:.*]] = "kiln.add"(%[[SUMS]],
// CHECK-NEXT: "kiln.clamp"(%[[BIASED]]) {high = 6.0
func.func @unfused(%x: tensor<4x8xf32>, %w: tensor<8x16xf32>, %b: tensor<16xf32>) -> tensor<4x16xf32> {
  %0 = "kiln.matmul"(%x, %w, %b) {clamp = [0.0, 6.0], operandSegmentSizes = array<i32: 1, 1, 1, 0>}
      : (tensor<4x8xf32>, tensor<8x16xf32>, tensor<16xf32>) -> tensor<4x16xf32>
  return %0 : tensor<4x16xf32>
}

// No kernel takes float64, so linalg gets the product whole.
// CHECK-LABEL: func.func @without_a_kernel(
// CHECK-NEXT: "kiln.matmul"(%arg0, %arg1) {clamp = [
// CHECK-NEXT: return
func.func @without_a_kernel(%x: tensor<4x8xf64>, %w: tensor<8x16xf64>) -> tensor<4x16xf64> {
  %0 = "kiln.matmul"(%x, %w) {clamp = [0.0, 6.0], operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (tensor<4x8xf64>, tensor<8x16xf64>) -> tensor<4x16xf64>
  return %0 : tensor<4x16xf64>
}

// The depth is padded for the target's instruction: pairs of int16, or four bytes.
// CHECK-LABEL: func.func @codes(
// AVX2: "kiln.quantized_matmul"{{.*}} : (tensor<4x6xi16>, tensor<6x16xi8>)
// CUDA: "kiln.quantized_matmul"{{.*}} : (tensor<4x8xui8>, tensor<8x16xi8>)
func.func @codes(%x: tensor<4x5xui8>, %w: tensor<5x16xi8>) -> tensor<4x16xi32> {
  %0 = "kiln.quantized_matmul"(%x, %w) {input_zero_point = 3, weight_zero_points = [0]}
      : (tensor<4x5xui8>, tensor<5x16xi8>) -> tensor<4x16xi32>
  return %0 : tensor<4x16xi32>
}
