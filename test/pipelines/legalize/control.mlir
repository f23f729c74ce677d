// RUN: netkiln-opt %s --pass legalize > %t
// RUN: FileCheck %s < %t
// RUN: not grep -e kiln -e unrealized %t

// CHECK-LABEL: func.func @if(
// CHECK: %[[HOLDS:.*]] = tensor.extract %arg0[]
// CHECK: %[[Y:.*]]:2 = scf.if %[[HOLDS]] -> (tensor<4xf32>, tensor<2xi8>)
// CHECK: math.sqrt
// CHECK: } else {
// CHECK-NEXT: util.optimization_barrier %arg1
// CHECK: return %[[Y]]#0, %[[Y]]#1
func.func @if(%c: tensor<i1>, %x: tensor<4xf32>, %u: tensor<2xui8>) -> (tensor<4xf32>, tensor<2xui8>) {
  %0:2 = "kiln.if"(%c) ({
    %1 = "kiln.sqrt"(%x) : (tensor<4xf32>) -> tensor<4xf32>
    "kiln.yield"(%1, %u) : (tensor<4xf32>, tensor<2xui8>) -> ()
  }, {
    "kiln.yield"(%x, %u) : (tensor<4xf32>, tensor<2xui8>) -> ()
  }) : (tensor<i1>) -> (tensor<4xf32>, tensor<2xui8>)
  return %0#0, %0#1 : tensor<4xf32>, tensor<2xui8>
}

// CHECK-LABEL: func.func @counted(
// CHECK: scf.for %{{.*}} iter_args(%{{.*}} = %arg1) -> (tensor<i64>)
// CHECK: flow.tensor.splat
// CHECK: arith.addi
// CHECK: scf.yield
func.func @counted(%n: tensor<i64>, %start: tensor<i64>) -> tensor<i64> {
  %0 = "kiln.loop"(%n, %start) ({
  ^step(%i: tensor<i64>, %total: tensor<i64>):
    %1 = "kiln.add"(%total, %i) : (tensor<i64>, tensor<i64>) -> tensor<i64>
    "kiln.yield"(%1) : (tensor<i64>) -> ()
  }) : (tensor<i64>, tensor<i64>) -> tensor<i64>
  return %0 : tensor<i64>
}

// CHECK-LABEL: func.func @conditional(
// CHECK: scf.while
// CHECK: arith.cmpi slt
// CHECK: scf.condition
// CHECK: } do {
// CHECK: arith.cmpi slt
// CHECK: scf.yield
func.func @conditional(%n: tensor<i64>, %c: tensor<i1>, %limit: tensor<i64>) -> tensor<i1> {
  %0 = "kiln.loop"(%n, %c) ({
  ^step(%i: tensor<i64>, %goes_on: tensor<i1>):
    %1 = "kiln.compare"(%i, %limit) {predicate = "lt"} : (tensor<i64>, tensor<i64>) -> tensor<i1>
    "kiln.yield"(%1) : (tensor<i1>) -> ()
  }) {conditional = true} : (tensor<i64>, tensor<i1>) -> tensor<i1>
  return %0 : tensor<i1>
}

// CHECK-LABEL: func.func @group(
// CHECK: math.sqrt
func.func @group(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.group"() ({
    %1 = "kiln.sqrt"(%x) : (tensor<4xf32>) -> tensor<4xf32>
    "kiln.yield"(%1) : (tensor<4xf32>) -> ()
  }) : () -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
