// RUN: netkiln-opt %s --pass hoist-invariants --pass reserve-caches --pass share-tensors | FileCheck %s

// CHECK-LABEL: func.func @invariant(
// CHECK: kiln.sqrt
// CHECK: kiln.loop
// CHECK: kiln.add
func.func @invariant(%n: tensor<i64>, %x: tensor<?xf32, ["batch"]>) -> tensor<?xf32, ["batch"]> {
  %0 = "kiln.loop"(%n, %x) ({
  ^step(%i: tensor<i64>, %total: tensor<?xf32, ["batch"]>):
    %1 = "kiln.sqrt"(%x) : (tensor<?xf32, ["batch"]>) -> tensor<?xf32, ["batch"]>
    %2 = "kiln.add"(%total, %1) : (tensor<?xf32, ["batch"]>, tensor<?xf32, ["batch"]>) -> tensor<?xf32, ["batch"]>
    "kiln.yield"(%2) : (tensor<?xf32, ["batch"]>) -> ()
  }) : (tensor<i64>, tensor<?xf32, ["batch"]>) -> tensor<?xf32, ["batch"]>
  return %0 : tensor<?xf32, ["batch"]>
}

// CHECK-LABEL: func.func @cache(
// CHECK-SAME: %arg1: tensor<16xf32>)
// CHECK: %[[ROOM:.*]] = "kiln.insert"(%arg1, %arg0) {axis = 0 : i64, start = "past"}
// CHECK: %[[USED:.*]] = "kiln.slice"(%[[ROOM]]) {sizes = ["n + past"]
// CHECK: return %[[USED]], %[[ROOM]]
func.func @cache(%x: tensor<?xf32, ["n"]>, %past: tensor<?xf32, ["past"]>) -> (tensor<?xf32, ["n + past"]>, tensor<?xf32, ["n + past"]>)
    attributes {
      kiln.inputs = ["x"], kiln.outputs = ["y"],
      kiln.requirements = [{lhs = "n + past", relation = "<=", rhs = 16, reason = ""}],
      kiln.state = [{name = "past", type = tensor<?xf32, ["past"]>, next_shape = ["n + past"]}]
    } {
  %0 = "kiln.concat"(%past, %x) {axis = 0} : (tensor<?xf32, ["past"]>, tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n + past"]>
  return %0, %0 : tensor<?xf32, ["n + past"]>, tensor<?xf32, ["n + past"]>
}

// CHECK-LABEL: func.func @grouped_heads(
// CHECK: "kiln.attention"{{.*}} (tensor<2x3x1x8xf32>, tensor<2x3x8x5xf32>, tensor<2x3x5x8xf32>)
func.func @grouped_heads(%query: tensor<6x1x8xf32>, %cache: tensor<2x1x5x8xf32>) -> tensor<6x1x8xf32> {
  %0 = "kiln.broadcast"(%cache) {shape = [2, 3, 5, 8]} : (tensor<2x1x5x8xf32>) -> tensor<2x3x5x8xf32>
  %1 = "kiln.reshape"(%0) {shape = [6, 5, 8]} : (tensor<2x3x5x8xf32>) -> tensor<6x5x8xf32>
  %2 = "kiln.transpose"(%1) {permutation = [0, 2, 1]} : (tensor<6x5x8xf32>) -> tensor<6x8x5xf32>
  %3 = "kiln.attention"(%query, %2, %1) {operandSegmentSizes = array<i32: 1, 1, 1, 0>} : (tensor<6x1x8xf32>, tensor<6x8x5xf32>, tensor<6x5x8xf32>) -> tensor<6x1x8xf32>
  return %3 : tensor<6x1x8xf32>
}
