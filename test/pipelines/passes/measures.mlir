// RUN: netkiln-opt %s --pass hoist-invariants --pass gather-measures | FileCheck %s

!count = tensor<i64>
!first = tensor<?xi64, ["'#1'"]>
!second = tensor<?xi64, ["'#2'"]>

// Two independent measures share one wait. A check precedes what relies on it, and a measure that
// nothing needs goes.
// CHECK-LABEL: func.func @independent(
// CHECK-NEXT: "kiln.abs"
// CHECK-NEXT: "kiln.measure"{{.*}}"#1"
// CHECK-NEXT: "kiln.measure"{{.*}}"#2"
// CHECK-NEXT: "kiln.require"
// CHECK-NEXT: "kiln.iota"
// CHECK-NEXT: "kiln.iota"
// CHECK-NEXT: return
func.func @independent(%m: !count, %n: !count) -> (!first, !second) {
  "kiln.measure"(%m) {symbols = ["#1"]} : (!count) -> ()
  "kiln.require"() {that = {lhs = "'#1'", relation = "<=", rhs = 9, reason = ""}} : () -> ()
  %0 = "kiln.iota"() {count = "'#1'"} : () -> !first
  %1 = "kiln.abs"(%n) : (!count) -> !count
  "kiln.measure"(%1) {symbols = ["#2"]} : (!count) -> ()
  %2 = "kiln.iota"() {count = "'#2'"} : () -> !second
  %3 = "kiln.add"(%m, %n) : (!count, !count) -> !count
  "kiln.measure"(%3) {symbols = ["#3"]} : (!count) -> ()
  return %0, %2 : !first, !second
}

// An op without operands stays in the loop that measures its size.
// CHECK-LABEL: func.func @within_a_loop(
// CHECK-NEXT: "kiln.abs"
// CHECK-NEXT: "kiln.loop"
// CHECK: "kiln.measure"
// CHECK-NEXT: "kiln.iota"
func.func @within_a_loop(%n: !count) -> !count {
  %0 = "kiln.loop"(%n, %n) ({
  ^step(%i: !count, %total: !count):
    "kiln.measure"(%i) {symbols = ["#1"]} : (!count) -> ()
    %1 = "kiln.iota"() {count = "'#1'"} : () -> !first
    %2 = "kiln.reduce"(%1) {axes = [0], kind = "sum"} : (!first) -> tensor<1xi64>
    %3 = "kiln.reshape"(%2) {shape = []} : (tensor<1xi64>) -> !count
    %4 = "kiln.abs"(%n) : (!count) -> !count
    %5 = "kiln.add"(%3, %4) : (!count, !count) -> !count
    "kiln.yield"(%5) : (!count) -> ()
  }) : (!count, !count) -> !count
  return %0 : !count
}
