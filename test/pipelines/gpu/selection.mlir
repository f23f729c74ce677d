// RUN: netkiln-opt %s --pass select-kernels --target cuda | FileCheck %s --check-prefixes CHECK,CUDA
// RUN: netkiln-opt %s --pass select-kernels --target vulkan | FileCheck %s --check-prefixes CHECK,VULKAN

// The bias and the clamp are the epilogue, and the filter is read as it lies.
// CHECK-LABEL: func.func @conv(
// CHECK-NOT: kiln.{{pad|layout_transform}}
// CHECK: %[[Y:.*]] = flow.dispatch @conv_3x3
// CHECK-NEXT: return %[[Y]]
func.func @conv(%x: tensor<8x56x56x16xf32>, %w: tensor<3x3x16x64xf32>, %b: tensor<64xf32>)
    -> tensor<8x56x56x64xf32> {
  %0 = "kiln.conv"(%x, %w, %b) {filter_layout = "HWIO", layout = "NHWC", clamp = [0.0, 6.0],
      operandSegmentSizes = array<i32: 1, 1, 1, 0>,
      window = {after = [1, 1], before = [1, 1], size = [3, 3]}}
      : (tensor<8x56x56x16xf32>, tensor<3x3x16x64xf32>, tensor<64xf32>) -> tensor<8x56x56x64xf32>
  return %0 : tensor<8x56x56x64xf32>
}

// One tile cannot fill a GPU, so workgroups share out the depth.
// CHECK-LABEL: func.func @few_tiles(
// CHECK: %[[PARTS:.*]] = flow.dispatch @matmul{{.*}} -> tensor<{{[0-9]+}}x4x4xf32>
// CHECK-NEXT: flow.dispatch @reduce_sum{{.*}}(%[[PARTS]])
func.func @few_tiles(%a: tensor<4x100000xf32>, %b: tensor<100000x4xf32>) -> tensor<4x4xf32> {
  %0 = "kiln.matmul"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (tensor<4x100000xf32>, tensor<100000x4xf32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}

// CHECK-LABEL: func.func @global_pool(
// CHECK-NOT: kiln.div
// CHECK: flow.dispatch @reduce_sum
func.func @global_pool(%x: tensor<1x56x56x32xf32>) -> tensor<1x1x1x32xf32> {
  %0 = "kiln.pool"(%x) {kind = "mean", layout = "NHWC", window = {size = [56, 56]}}
      : (tensor<1x56x56x32xf32>) -> tensor<1x1x1x32xf32>
  return %0 : tensor<1x1x1x32xf32>
}

// Heads this wide do not fit in Vulkan's 16 KB of shared memory, but their products have kernels.
// CHECK-LABEL: func.func @wide_heads(
// CUDA: flow.dispatch @attention
// VULKAN-COUNT-2: flow.dispatch @matmul
func.func @wide_heads(%q: tensor<2x64x128xf32>, %k: tensor<2x128x64xf32>) -> tensor<2x64x128xf32> {
  %0 = "kiln.attention"(%q, %k, %q) {operandSegmentSizes = array<i32: 1, 1, 1, 0>}
      : (tensor<2x64x128xf32>, tensor<2x128x64xf32>, tensor<2x64x128xf32>) -> tensor<2x64x128xf32>
  return %0 : tensor<2x64x128xf32>
}
