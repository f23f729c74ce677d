// RUN: netkiln-opt %s --target vulkan --pass legalize --pass refine-divisions \
// RUN:   --pass separate-loop-nests | FileCheck %s

// lavapipe is right without any of this, so only the IR can show it.

// The sum stays in a register, and what follows it elementwise joins its nest.
// CHECK-LABEL: func.func @product
// CHECK: linalg.generic
// CHECK-SAME: iterator_types = ["parallel", "parallel"]
// CHECK: scf.for {{.*}} iter_args
// CHECK-NOT: linalg.generic
// CHECK: math.tanh
// CHECK-NOT: linalg.generic
// CHECK: return
func.func @product(%a: tensor<4x8xf32>, %b: tensor<8x6xf32>) -> tensor<4x6xf32> {
  %0 = "kiln.matmul"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (tensor<4x8xf32>, tensor<8x6xf32>) -> tensor<4x6xf32>
  %1 = "kiln.tanh"(%0) : (tensor<4x6xf32>) -> tensor<4x6xf32>
  return %1 : tensor<4x6xf32>
}

// A broadcast value is computed once, in a dispatch of its own. The quotient is refined.
// CHECK-LABEL: func.func @broadcast
// CHECK: math.exp
// CHECK: flow.tensor.clone
// CHECK: arith.divf
// CHECK: arith.divsi
func.func @broadcast(%a: tensor<4x8xf32>, %b: tensor<4x1xf32>) -> tensor<4x8xf32> {
  %0 = "kiln.exp"(%b) : (tensor<4x1xf32>) -> tensor<4x1xf32>
  %1 = "kiln.div"(%a, %0) : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  return %1 : tensor<4x8xf32>
}

// CHECK-LABEL: func.func @scan
// CHECK-NOT: iree_linalg_ext
// CHECK: return
func.func @scan(%a: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %0 = "kiln.cumsum"(%a) {axis = 1} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// CHECK-LABEL: func.func @scatter
// CHECK-NOT: iree_linalg_ext
// CHECK: scf.for {{.*}} iter_args
func.func @scatter(%a: tensor<4xf32>, %i: tensor<9xi64>, %u: tensor<9xf32>) -> tensor<4xf32> {
  %0 = "kiln.scatter"(%a, %i, %u) {combine = "sum"}
      : (tensor<4xf32>, tensor<9xi64>, tensor<9xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @round_trip
// CHECK: arith.truncf
// CHECK: flow.tensor.clone
// CHECK: arith.extf
func.func @round_trip(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.cast"(%a) {to = f16} : (tensor<4xf32>) -> tensor<4xf16>
  %1 = "kiln.cast"(%0) {to = f32} : (tensor<4xf16>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}
