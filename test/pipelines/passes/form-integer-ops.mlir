// RUN: netkiln-opt %s --pass form-integer-ops | FileCheck %s

!codes = tensor<2x2xui8>
!floats = tensor<2x2xf32>

// The bias is 3 steps of 0.25, and the ReLU's bound is the zero point.
// CHECK-LABEL: func.func @whole_bias_and_relu
// CHECK-NOT: kiln.dequantize
// CHECK: "kiln.quantized_matmul"(%arg0, %arg1){{.*}} -> tensor<2x2xi32>
// CHECK: dense<3> : tensor<i32>
// CHECK: %[[CODES:.*]] = "kiln.requantize"
// CHECK: "kiln.maximum"(%[[CODES]],
func.func @whole_bias_and_relu(%a: !codes, %b: !codes) -> !codes {
  %scale = "kiln.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %zero = "kiln.constant"() {value = dense<7> : tensor<ui8>} : () -> tensor<ui8>
  %bias = "kiln.constant"() {value = dense<0.75> : tensor<f32>} : () -> tensor<f32>
  %0 = "kiln.dequantize"(%a, %scale, %zero) : (!codes, tensor<f32>, tensor<ui8>) -> !floats
  %1 = "kiln.dequantize"(%b, %scale, %zero) : (!codes, tensor<f32>, tensor<ui8>) -> !floats
  %2 = "kiln.matmul"(%0, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!floats, !floats) -> !floats
  %3 = "kiln.add"(%2, %bias) : (!floats, tensor<f32>) -> !floats
  %4 = "kiln.clamp"(%3) {low = 0.0} : (!floats) -> !floats
  %5 = "kiln.quantize"(%4, %scale, %zero) : (!floats, tensor<f32>, tensor<ui8>) -> !codes
  return %5 : !codes
}

// Rounding this bias to a step would change codes, so it is added in floats.
// CHECK-LABEL: func.func @bias_between_steps
// CHECK: %[[SUMS:.*]] = "kiln.quantized_matmul"(%arg0, %arg0)
// CHECK: %[[FLOATS:.*]] = "kiln.dequantize"(%[[SUMS]],
// CHECK: %[[BIASED:.*]] = "kiln.add"(%[[FLOATS]],
// CHECK: "kiln.quantize"(%[[BIASED]],
func.func @bias_between_steps(%a: !codes) -> !codes {
  %scale = "kiln.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %zero = "kiln.constant"() {value = dense<7> : tensor<ui8>} : () -> tensor<ui8>
  %bias = "kiln.constant"() {value = dense<0.3> : tensor<f32>} : () -> tensor<f32>
  %0 = "kiln.dequantize"(%a, %scale, %zero) : (!codes, tensor<f32>, tensor<ui8>) -> !floats
  %1 = "kiln.matmul"(%0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!floats, !floats) -> !floats
  %2 = "kiln.add"(%1, %bias) : (!floats, tensor<f32>) -> !floats
  %3 = "kiln.quantize"(%2, %scale, %zero) : (!floats, tensor<f32>, tensor<ui8>) -> !codes
  return %3 : !codes
}
