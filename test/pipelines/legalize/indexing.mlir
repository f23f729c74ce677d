// RUN: netkiln-opt %s --pass legalize | FileCheck %s

// CHECK-LABEL: func.func @gather(
// CHECK: arith.maxsi
// CHECK: %[[LAST:.*]] = arith.constant 4 : i64
// CHECK: arith.minsi %{{.*}}, %[[LAST]]
// CHECK: tensor.extract %arg0
func.func @gather(%a: tensor<5x3xf32>, %b: tensor<2xi64>) -> tensor<2x3xf32> {
  %0 = "kiln.gather"(%a, %b) {axis = 0} : (tensor<5x3xf32>, tensor<2xi64>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: func.func @scatter(
// CHECK: iree_linalg_ext.scatter
// CHECK-SAME: unique_indices(false)
// CHECK-SAME: outs(%{{.*}} : tensor<6xf32>)
// CHECK: arith.addf
// CHECK: tensor.extract_slice %{{.*}}[0] [5] [1]
func.func @scatter(%a: tensor<5xf32>, %b: tensor<2xi32>, %c: tensor<2xf32>) -> tensor<5xf32> {
  %0 = "kiln.scatter"(%a, %b, %c) {combine = "sum"}
      : (tensor<5xf32>, tensor<2xi32>, tensor<2xf32>) -> tensor<5xf32>
  return %0 : tensor<5xf32>
}

// CHECK-LABEL: func.func @segment_reduce(
// CHECK: linalg.generic
// CHECK: scf.for
// CHECK-NEXT: tensor.extract %arg0
// CHECK-NEXT: arith.addf
func.func @segment_reduce(%a: tensor<6x2xf32>, %b: tensor<3xi64>, %c: tensor<3xi64>) -> tensor<3x2xf32> {
  %0 = "kiln.segment_reduce"(%a, %b, %c) {kind = "sum"}
      : (tensor<6x2xf32>, tensor<3xi64>, tensor<3xi64>) -> tensor<3x2xf32>
  return %0 : tensor<3x2xf32>
}

// CHECK-LABEL: func.func @cumsum(
// CHECK: iree_linalg_ext.scan dimension(0) inclusive(true)
func.func @cumsum(%a: tensor<6xi64>) -> tensor<6xi64> {
  %0 = "kiln.cumsum"(%a) {axis = 0} : (tensor<6xi64>) -> tensor<6xi64>
  return %0 : tensor<6xi64>
}

// CHECK-LABEL: func.func @top_k(
// CHECK: iree_linalg_ext.topk dimension(1)
// CHECK: arith.cmpi slt
func.func @top_k(%a: tensor<2x6xi32>) -> tensor<2x2xi64> {
  %0 = "kiln.top_k"(%a) {axis = 1, k = 2, largest = false} : (tensor<2x6xi32>) -> tensor<2x2xi64>
  return %0 : tensor<2x2xi64>
}

// CHECK-LABEL: func.func @check(
// CHECK: arith.minsi
// CHECK: cf.assert %{{.*}}too big
// CHECK-NEXT: return %arg0
func.func @check(%a: tensor<2xf32>, %b: tensor<3xi1>) -> tensor<2xf32> {
  %0 = "kiln.check"(%a, %b) {message = "too big"} : (tensor<2xf32>, tensor<3xi1>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: func.func @roi_align(
// CHECK: scf.for
// CHECK: scf.for
// CHECK-COUNT-4: tensor.extract %arg0
func.func @roi_align(%a: tensor<1x8x8x3xf32>, %b: tensor<2xi32>, %c: tensor<2x2xf32>, %d: tensor<2x2xf32>, %e: tensor<2x2xi32>) -> tensor<2x2x2x3xf32> {
  %0 = "kiln.roi_align"(%a, %b, %c, %d, %e) {most_samples = 4, size = [2, 2]}
      : (tensor<1x8x8x3xf32>, tensor<2xi32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xi32>) -> tensor<2x2x2x3xf32>
  return %0 : tensor<2x2x2x3xf32>
}
