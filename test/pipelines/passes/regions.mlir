// RUN: netkiln-opt %s --pass cse --pass fold | FileCheck %s

!row = tensor<4xf32>

// A branch uses what was computed before it. Nothing uses what only a branch computes.
// CHECK-LABEL: func.func @scopes(
// CHECK-NEXT: %[[EXP:.*]] = "kiln.exp"
// CHECK-NEXT: "kiln.if"
// CHECK-NEXT: %[[THEN:.*]] = "kiln.sin"
// CHECK-NEXT: "kiln.yield"(%[[EXP]], %[[THEN]])
// CHECK-NEXT: }, {
// CHECK-NEXT: %[[ELSE:.*]] = "kiln.sin"
// CHECK-NEXT: "kiln.yield"(%arg1, %[[ELSE]])
// CHECK-NEXT: })
// CHECK-NEXT: "kiln.sin"
func.func @scopes(%c: tensor<i1>, %x: !row) -> (!row, !row, !row) {
  %0 = "kiln.exp"(%x) : (!row) -> !row
  %1:2 = "kiln.if"(%c) ({
    %2 = "kiln.exp"(%x) : (!row) -> !row
    %3 = "kiln.sin"(%x) : (!row) -> !row
    "kiln.yield"(%2, %3) : (!row, !row) -> ()
  }, {
    %dead = "kiln.cos"(%x) : (!row) -> !row
    %2 = "kiln.sin"(%x) : (!row) -> !row
    "kiln.yield"(%x, %2) : (!row, !row) -> ()
  }) : (tensor<i1>) -> (!row, !row)
  %4 = "kiln.sin"(%x) : (!row) -> !row
  return %0, %1#1, %4 : !row, !row, !row
}

// Equal operands do not make two ops with regions equal. One whose results are all unused goes.
// CHECK-LABEL: func.func @whole_ops(
// CHECK: "kiln.sin"
// CHECK: "kiln.cos"
// CHECK-NOT: "kiln.loop"
func.func @whole_ops(%n: tensor<i64>, %x: !row) -> (!row, !row) {
  %0 = "kiln.loop"(%n, %x) ({
  ^step(%i: tensor<i64>, %y: !row):
    %1 = "kiln.sin"(%y) : (!row) -> !row
    "kiln.yield"(%1) : (!row) -> ()
  }) : (tensor<i64>, !row) -> !row
  %2 = "kiln.loop"(%n, %x) ({
  ^step(%i: tensor<i64>, %y: !row):
    %1 = "kiln.cos"(%y) : (!row) -> !row
    "kiln.yield"(%1) : (!row) -> ()
  }) : (tensor<i64>, !row) -> !row
  %dead = "kiln.loop"(%n, %x) ({
  ^step(%i: tensor<i64>, %y: !row):
    "kiln.yield"(%y) : (!row) -> ()
  }) : (tensor<i64>, !row) -> !row
  return %0, %2 : !row, !row
}

// CHECK-LABEL: func.func @known_condition(
// CHECK-NEXT: %[[COS:.*]] = "kiln.cos"(%arg0)
// CHECK-NEXT: return %arg0, %[[COS]]
func.func @known_condition(%x: !row) -> (!row, !row) {
  %c = "kiln.constant"() {value = dense<false> : tensor<i1>} : () -> tensor<i1>
  %0:2 = "kiln.if"(%c) ({
    %1 = "kiln.sin"(%x) : (!row) -> !row
    "kiln.yield"(%1, %1) : (!row, !row) -> ()
  }, {
    %1 = "kiln.cos"(%x) : (!row) -> !row
    "kiln.yield"(%x, %1) : (!row, !row) -> ()
  }) : (tensor<i1>) -> (!row, !row)
  return %0#0, %0#1 : !row, !row
}
