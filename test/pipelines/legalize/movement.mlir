// RUN: netkiln-opt %s --pass legalize | FileCheck %s

// CHECK-LABEL: func.func @constant(
// CHECK: arith.constant dense<[1, -1]> : tensor<2xi8>
func.func @constant() -> tensor<2xui8> {
  %0 = "kiln.constant"() {value = dense<[1, 255]> : tensor<2xui8>} : () -> tensor<2xui8>
  return %0 : tensor<2xui8>
}

// CHECK-LABEL: func.func @reshape(
// CHECK: tensor.collapse_shape
// CHECK: tensor.expand_shape
func.func @reshape(%a: tensor<2x6xf32>) -> tensor<3x4xf32> {
  %0 = "kiln.reshape"(%a) {shape = [3, 4]} : (tensor<2x6xf32>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}

// CHECK-LABEL: func.func @transpose(
// CHECK: linalg.generic
// CHECK-SAME: ins(%arg0 : tensor<2x3xf32>) outs(%{{.*}} : tensor<3x2xf32>)
func.func @transpose(%a: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %0 = "kiln.transpose"(%a) {permutation = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  return %0 : tensor<3x2xf32>
}

// CHECK-LABEL: func.func @transpose_of_unit_axes(
// CHECK-NOT: linalg.generic
// CHECK: return
func.func @transpose_of_unit_axes(%a: tensor<1x1x8xf32>) -> tensor<1x8x1xf32> {
  %0 = "kiln.transpose"(%a) {permutation = [0, 2, 1]} : (tensor<1x1x8xf32>) -> tensor<1x8x1xf32>
  return %0 : tensor<1x8x1xf32>
}

// CHECK-LABEL: func.func @blocked_layout(
// CHECK: tensor.pad %arg0 low[0, 0, 0] high[0, 2, 0]
// CHECK: linalg.generic
// CHECK-SAME: tensor<2x2x4x5xf32>) outs(%{{.*}} : tensor<2x2x5x4xf32>)
func.func @blocked_layout(%a: tensor<2x6x5xf32>) -> tensor<2x2x5x4xf32> {
  %0 = "kiln.layout_transform"(%a) {source = "NCW", target = "NCW4c"}
      : (tensor<2x6x5xf32>) -> tensor<2x2x5x4xf32>
  return %0 : tensor<2x2x5x4xf32>
}

// CHECK-LABEL: func.func @broadcast(
// CHECK: linalg.generic
// CHECK-SAME: tensor<3xf32>) outs(%{{.*}} : tensor<2x3xf32>)
func.func @broadcast(%a: tensor<1x3xf32>) -> tensor<2x3xf32> {
  %0 = "kiln.broadcast"(%a) {shape = [2, 3]} : (tensor<1x3xf32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: func.func @slice(
// CHECK: tensor.extract_slice %arg0[1] [3] [2]
func.func @slice(%a: tensor<9xf32>) -> tensor<3xf32> {
  %0 = "kiln.slice"(%a) {sizes = [3], starts = [1], steps = [2]} : (tensor<9xf32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// CHECK-LABEL: func.func @pad(
// CHECK: %[[FILL:.*]] = arith.constant 7.0
// CHECK: tensor.pad %arg0 low[1] high[2]
// CHECK: tensor.yield %[[FILL]]
func.func @pad(%a: tensor<2xf32>) -> tensor<5xf32> {
  %0 = "kiln.pad"(%a) {after = [2], before = [1], fill = 7.0} : (tensor<2xf32>) -> tensor<5xf32>
  return %0 : tensor<5xf32>
}

// CHECK-LABEL: func.func @concat_tree(
// CHECK-NEXT: tensor.concat dim(0) %arg0, %arg1, %arg0
// CHECK-NEXT: return
func.func @concat_tree(%a: tensor<1xui8>, %b: tensor<2xui8>) -> tensor<4xui8> {
  %0 = "kiln.concat"(%a, %b) {axis = 0} : (tensor<1xui8>, tensor<2xui8>) -> tensor<3xui8>
  %1 = "kiln.concat"(%0, %a) {axis = 0} : (tensor<3xui8>, tensor<1xui8>) -> tensor<4xui8>
  return %1 : tensor<4xui8>
}
