// RUN: netkiln-opt %s --pass decompose | FileCheck %s

// Taps 1, 2, 3 at stride 2: even outputs see (3, 1), and odd outputs only 2.
// CHECK: dense<{{.*}}3.0{{.*}}1.0{{.*}}> : tensor<2x1x1xf32>
// CHECK: "kiln.conv"(%arg0, {{.*}} window = {after = [1], before = [1], size = [2]}
// CHECK: dense<2.0{{.*}}> : tensor<1x1x1xf32>
// CHECK: "kiln.conv"(%arg0, {{.*}} window = {after = [1], size = [1]}
// CHECK: "kiln.concat"{{.*}} -> tensor<1x5x1x2x1xf32>
// CHECK: "kiln.slice"{{.*}}sizes = [1, 8, 1], starts = [0, 1, 0]
func.func @main(%x: tensor<1x4x1xf32>) -> tensor<1x8x1xf32> {
  %w = "kiln.constant"() {value = dense<[[[1.0, 2.0, 3.0]]]> : tensor<1x1x3xf32>} : () -> tensor<1x1x3xf32>
  %0 = "kiln.conv_transpose"(%x, %w)
      {filter_layout = "IOW", layout = "NWC", window = {before = [1], size = [3], strides = [2]}}
      : (tensor<1x4x1xf32>, tensor<1x1x3xf32>) -> tensor<1x8x1xf32>
  return %0 : tensor<1x8x1xf32>
}
