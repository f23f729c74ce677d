// RUN: not netkiln-opt %s --split-input-file --pass emit-kernels --target x86-64-v3 > %t 2> %t.errors
// RUN: FileCheck %s < %t
// RUN: FileCheck %s --check-prefix ERROR < %t.errors

// The epilogue is applied to the sums while they are in registers. The weights are packed.
// CHECK: stream.executable private @[[KERNEL:matmul_[0-9]+]]
// CHECK: vector.fma
// CHECK: math.tanh
// CHECK: vector.store
// CHECK-LABEL: func.func @grouped(
// CHECK: "kiln.layout_transform"{{.*}}target = "BOI{{[0-9]+}}o"
// CHECK: %[[Y:.*]] = flow.dispatch @[[KERNEL]]
// CHECK-NEXT: "kiln.softmax"(%[[Y]])
!matrix = tensor<8x8xf32>
func.func @grouped(%x: !matrix, %w: !matrix) -> !matrix {
  %0 = "kiln.group"() ({
    %1 = "kiln.matmul"(%x, %w) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!matrix, !matrix) -> !matrix
    %2 = "kiln.tanh"(%1) : (!matrix) -> !matrix
    "kiln.yield"(%2) : (!matrix) -> ()
  }) : () -> !matrix
  %3 = "kiln.softmax"(%0) {axis = 1} : (!matrix) -> !matrix
  return %3 : !matrix
}

// -----
// A group writes its part of a concatenation in place, and a kernel copies the other part.
// CHECK-LABEL: func.func @joined(
// CHECK-NEXT: %[[HALF:.*]] = flow.dispatch @softmax{{.*}} -> tensor<8x16xf32>
// CHECK-NEXT: %[[OFFSET:.*]] = arith.constant 8 : index
// CHECK-NEXT: %[[WHOLE:.*]] = flow.dispatch @copy{{.*}}(%arg0, %[[OFFSET]], %[[HALF]]) {{.*}} -> %[[HALF]]
// CHECK-NEXT: return %[[WHOLE]]
!matrix = tensor<8x8xf32>
func.func @joined(%x: !matrix) -> tensor<8x16xf32> {
  %0 = "kiln.group"() ({
    %1 = "kiln.softmax"(%x) {axis = 1} : (!matrix) -> !matrix
    "kiln.yield"(%1) : (!matrix) -> ()
  }) : () -> !matrix
  %2 = "kiln.concat"(%0, %x) {axis = 1} : (!matrix, !matrix) -> tensor<8x16xf32>
  return %2 : tensor<8x16xf32>
}

// -----
// ERROR: the target has no kernel for this group
func.func @no_kernel(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "kiln.group"() ({
    %1 = "kiln.cumsum"(%x) {axis = 0} : (tensor<8xf32>) -> tensor<8xf32>
    "kiln.yield"(%1) : (tensor<8xf32>) -> ()
  }) : () -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
