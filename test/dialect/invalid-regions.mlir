// RUN: not netkiln-opt %s --split-input-file 2>&1 | FileCheck %s

// CHECK: kiln.if: the branches yield [2xf32] and [i1]
func.func @branches_differ(%c: tensor<i1>, %x: tensor<2xf32>) {
  %0 = "kiln.if"(%c) ({ "kiln.yield"(%x) : (tensor<2xf32>) -> () },
      { "kiln.yield"(%c) : (tensor<i1>) -> () }) : (tensor<i1>) -> tensor<2xf32>
  return
}

// -----
// CHECK: kiln.if: it cannot have 1 region(s)
func.func @one_branch(%c: tensor<i1>) {
  %0 = "kiln.if"(%c) ({ "kiln.yield"(%c) : (tensor<i1>) -> () }) : (tensor<i1>) -> tensor<i1>
  return
}

// -----
// CHECK: kiln.if: the result is i1 and i1, not i1
func.func @result_count(%c: tensor<i1>) {
  %0 = "kiln.if"(%c) ({ "kiln.yield"(%c, %c) : (tensor<i1>, tensor<i1>) -> () },
      { "kiln.yield"(%c, %c) : (tensor<i1>, tensor<i1>) -> () }) : (tensor<i1>) -> tensor<i1>
  return
}

// -----
// CHECK: kiln.group: a region must be one block that ends in kiln.yield
func.func @no_yield(%x: tensor<2xf32>) {
  %0 = "kiln.group"() ({ %1 = "kiln.exp"(%x) : (tensor<2xf32>) -> tensor<2xf32> }) : () -> tensor<2xf32>
  return
}

// -----
// CHECK: kiln.group: line {{[0-9]+}}: kiln.exp: the result is 2xf32, not 3xf32
func.func @nested(%x: tensor<2xf32>) {
  %0 = "kiln.group"() ({
    %1 = "kiln.exp"(%x) : (tensor<2xf32>) -> tensor<3xf32>
    "kiln.yield"(%1) : (tensor<3xf32>) -> ()
  }) : () -> tensor<3xf32>
  return
}

// -----
// CHECK: kiln.state: it cannot be in a region
func.func @nested_state() {
  %0 = "kiln.group"() ({
    %1 = "kiln.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
    %2 = "kiln.state"(%1) {name = "s"} : (tensor<f32>) -> tensor<f32>
    "kiln.yield"(%2) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return
}

// -----
// CHECK: kiln.loop: the body must take the step's number and [2xf32]
func.func @no_counter(%n: tensor<i64>, %x: tensor<2xf32>) {
  %0 = "kiln.loop"(%n, %x) ({ ^step(%y: tensor<2xf32>): "kiln.yield"(%y) : (tensor<2xf32>) -> () })
      : (tensor<i64>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----
// CHECK: kiln.loop: the body yields [i64], not [2xf32]
func.func @carried_type(%n: tensor<i64>, %x: tensor<2xf32>) {
  %0 = "kiln.loop"(%n, %x) ({
  ^step(%i: tensor<i64>, %y: tensor<2xf32>):
    "kiln.yield"(%i) : (tensor<i64>) -> ()
  }) : (tensor<i64>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----
// CHECK: kiln.loop: the first carried value must be a boolean
func.func @no_condition(%n: tensor<i64>) {
  %0 = "kiln.loop"(%n, %n) ({
  ^step(%i: tensor<i64>, %y: tensor<i64>):
    "kiln.yield"(%y) : (tensor<i64>) -> ()
  }) {conditional = true} : (tensor<i64>, tensor<i64>) -> tensor<i64>
  return
}
