// RUN: netkiln-opt %s --pass cse | FileCheck %s --check-prefix CSE
// RUN: netkiln-opt %s --pass dce | FileCheck %s --check-prefix DCE

// CSE: %[[RELU:.*]] = "kiln.clamp"(%arg0) {low = 0.0
// CSE-NEXT: %[[EXP:.*]] = "kiln.exp"(%[[RELU]])
// CSE-NEXT: %[[OTHER:.*]] = "kiln.clamp"(%arg0) {low = 1.0
// CSE-NEXT: return %[[EXP]], %[[EXP]], %[[OTHER]]

// DCE-COUNT-2: kiln.exp
// DCE-NEXT: kiln.clamp
// DCE-NEXT: return
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %0 = "kiln.clamp"(%x) {low = 0.0} : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "kiln.clamp"(%x) {low = 0.0} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "kiln.exp"(%0) : (tensor<4xf32>) -> tensor<4xf32>
  %3 = "kiln.exp"(%1) : (tensor<4xf32>) -> tensor<4xf32>
  %4 = "kiln.clamp"(%x) {low = 1.0} : (tensor<4xf32>) -> tensor<4xf32>
  %dead = "kiln.abs"(%4) : (tensor<4xf32>) -> tensor<4xf32>
  %also_dead = "kiln.abs"(%dead) : (tensor<4xf32>) -> tensor<4xf32>
  return %2, %3, %4 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}
