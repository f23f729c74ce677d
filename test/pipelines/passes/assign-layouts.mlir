// RUN: netkiln-opt %s --pass assign-layouts | FileCheck %s

!image = tensor<1x2x4xf32>
!filter = tensor<2x2x1xf32>
!both = tensor<1x4x4xf32>

// Transforms remain only at the two ends. The filter's and the scale's fold into constants.
// CHECK-LABEL: func.func @block
// CHECK: "kiln.layout_transform"(%arg0) {source = "NCW", target = "NWC"}
// CHECK-NOT: kiln.layout_transform
// CHECK: kiln.conv{{.*}}filter_layout = "WIO", layout = "NWC"
// CHECK-NOT: kiln.layout_transform
// CHECK: kiln.mul{{.*}}(tensor<1x4x2xf32>, tensor<1x1x2xf32>)
// CHECK-NEXT: kiln.concat{{.*}}{axis = 2 : i64}
// CHECK-NEXT: kiln.gather{{.*}}{axis = 2 : i64}
// CHECK-NEXT: kiln.pool{{.*}}layout = "NWC"
// CHECK-NEXT: kiln.layout_transform{{.*}}{source = "NWC", target = "NCW"}
// CHECK-NEXT: return
func.func @block(%x: !image) -> !both {
  %filter = "kiln.constant"() {value = dense<1.0> : !filter} : () -> !filter
  %scale = "kiln.constant"() {value = dense<2.0> : tensor<1x2x1xf32>} : () -> tensor<1x2x1xf32>
  %order = "kiln.constant"() {value = dense<[0, 2, 1, 3]> : tensor<4xi32>} : () -> tensor<4xi32>
  %0 = "kiln.conv"(%x, %filter) {filter_layout = "OIW", layout = "NCW", window = {size = [1]},
      operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!image, !filter) -> !image
  %1 = "kiln.mul"(%0, %scale) : (!image, tensor<1x2x1xf32>) -> !image
  %2 = "kiln.concat"(%0, %1) {axis = 1} : (!image, !image) -> !both
  %3 = "kiln.gather"(%2, %order) {axis = 1} : (!both, tensor<4xi32>) -> !both
  %4 = "kiln.pool"(%3) {kind = "max", layout = "NCW", window = {after = [1], size = [2]}} : (!both) -> !both
  return %4 : !both
}

// CHECK-LABEL: func.func @reshape_needs_the_stated_layout
// CHECK: kiln.pool
// CHECK-NEXT: kiln.layout_transform{{.*}}{source = "NWC", target = "NCW"}
// CHECK-NEXT: kiln.reshape
func.func @reshape_needs_the_stated_layout(%x: !image) -> tensor<8xf32> {
  %0 = "kiln.pool"(%x) {kind = "max", layout = "NCW", window = {after = [1], size = [2]}} : (!image) -> !image
  %1 = "kiln.reshape"(%0) {shape = [8]} : (!image) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}
