// RUN: netkiln-opt %s --pass fold | FileCheck %s

// CHECK-LABEL: func.func @constants
// CHECK-NEXT: "kiln.constant"() {value = dense<[-1, -2]> : tensor<2xi32>}
// CHECK-NEXT: return
func.func @constants() -> tensor<2xi32> {
  %0 = "kiln.constant"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "kiln.add"(%0, %0) : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  %2 = "kiln.sub"(%0, %1) : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  return %2 : tensor<2xi32>
}

// CHECK-LABEL: func.func @large_results_leave_the_ir
// CHECK-NEXT: "kiln.weight"() {name = "w", type = tensor<100xf32>}
// CHECK-NEXT: return
func.func @large_results_leave_the_ir() -> tensor<100xf32> {
  %0 = "kiln.constant"() {value = dense<1.0> : tensor<100xf32>} : () -> tensor<100xf32>
  %1 = "kiln.exp"(%0) : (tensor<100xf32>) -> tensor<100xf32> loc("w")
  return %1 : tensor<100xf32>
}

// CHECK-LABEL: func.func @packed_weights_stay_packed
// CHECK: kiln.cast
func.func @packed_weights_stay_packed() -> tensor<9000xf32> {
  %0 = "kiln.constant"() {value = dense<1> : tensor<9000xui8>} : () -> tensor<9000xui8>
  %1 = "kiln.cast"(%0) {to = f32} : (tensor<9000xui8>) -> tensor<9000xf32>
  return %1 : tensor<9000xf32>
}

// CHECK-LABEL: func.func @inverses_cancel
// CHECK-NEXT: return %arg0
func.func @inverses_cancel(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "kiln.reshape"(%x) {shape = [16]} : (tensor<2x8xf32>) -> tensor<16xf32>
  %1 = "kiln.reshape"(%0) {shape = [2, 8]} : (tensor<16xf32>) -> tensor<2x8xf32>
  %2 = "kiln.layout_transform"(%1) {source = "NC", target = "CN4c"} : (tensor<2x8xf32>) -> tensor<2x2x4xf32>
  %3 = "kiln.layout_transform"(%2) {source = "CN4c", target = "CN"} : (tensor<2x2x4xf32>) -> tensor<8x2xf32>
  %4 = "kiln.transpose"(%3) {permutation = [1, 0]} : (tensor<8x2xf32>) -> tensor<2x8xf32>
  return %4 : tensor<2x8xf32>
}

// CHECK-LABEL: func.func @padding_does_not_cancel
// CHECK-COUNT-2: kiln.layout_transform
func.func @padding_does_not_cancel(%x: tensor<6xf32>) -> tensor<8xf32> {
  %0 = "kiln.layout_transform"(%x) {source = "C", target = "C4c"} : (tensor<6xf32>) -> tensor<2x4xf32>
  %1 = "kiln.layout_transform"(%0) {source = "C4c", target = "C"} : (tensor<2x4xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}
