// RUN: netkiln-opt %s --pass legalize | FileCheck %s

// CHECK-LABEL: func.func @add(
// CHECK: tensor.collapse_shape %arg1
// CHECK: linalg.generic
// CHECK-SAME: tensor<2x3xf32>, tensor<3xf32>
// CHECK: arith.addf
func.func @add(%a: tensor<2x3xf32>, %b: tensor<1x3xf32>) -> tensor<2x3xf32> {
  %0 = "kiln.add"(%a, %b) : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: func.func @sub(
// CHECK: arith.subi
func.func @sub(%a: tensor<4xi32>, %b: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "kiln.sub"(%a, %b) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}

// CHECK-LABEL: func.func @mul(
// CHECK: arith.mulf
func.func @mul(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.mul"(%a, %b) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @div(
// CHECK: arith.divf
func.func @div(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.div"(%a, %b) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @div_unsigned(
// CHECK: %[[SAFE:.*]] = arith.select
// CHECK: arith.divui %{{.*}}, %[[SAFE]]
func.func @div_unsigned(%a: tensor<4xui8>, %b: tensor<4xui8>) -> tensor<4xui8> {
  %0 = "kiln.div"(%a, %b) : (tensor<4xui8>, tensor<4xui8>) -> tensor<4xui8>
  return %0 : tensor<4xui8>
}

// CHECK-LABEL: func.func @rem(
// CHECK: arith.select
// CHECK: arith.divsi
// CHECK-NEXT: arith.muli
// CHECK-NEXT: arith.subi
func.func @rem(%a: tensor<4xi64>, %b: tensor<4xi64>) -> tensor<4xi64> {
  %0 = "kiln.rem"(%a, %b) : (tensor<4xi64>, tensor<4xi64>) -> tensor<4xi64>
  return %0 : tensor<4xi64>
}

// CHECK-LABEL: func.func @fmod(
// CHECK: scf.for
// CHECK: arith.remsi
// CHECK: math.copysign
func.func @fmod(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.fmod"(%a, %b) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @pow(
// CHECK: arith.extf {{.*}} to f64
// CHECK: arith.truncf {{.*}} to f32
// CHECK: math.copysign
func.func @pow(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.pow"(%a, %b) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @maximum(
// CHECK: arith.maximumf
func.func @maximum(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.maximum"(%a, %b) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @minimum(
// CHECK: arith.minui
func.func @minimum(%a: tensor<4xui8>, %b: tensor<4xui8>) -> tensor<4xui8> {
  %0 = "kiln.minimum"(%a, %b) : (tensor<4xui8>, tensor<4xui8>) -> tensor<4xui8>
  return %0 : tensor<4xui8>
}

// CHECK-LABEL: func.func @and(
// CHECK: arith.andi
func.func @and(%a: tensor<4xi1>, %b: tensor<4xi1>) -> tensor<4xi1> {
  %0 = "kiln.and"(%a, %b) : (tensor<4xi1>, tensor<4xi1>) -> tensor<4xi1>
  return %0 : tensor<4xi1>
}

// CHECK-LABEL: func.func @or(
// CHECK: arith.ori
func.func @or(%a: tensor<4xi1>, %b: tensor<4xi1>) -> tensor<4xi1> {
  %0 = "kiln.or"(%a, %b) : (tensor<4xi1>, tensor<4xi1>) -> tensor<4xi1>
  return %0 : tensor<4xi1>
}

// CHECK-LABEL: func.func @xor(
// CHECK: arith.xori
func.func @xor(%a: tensor<4xi32>, %b: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "kiln.xor"(%a, %b) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}

// CHECK-LABEL: func.func @abs(
// CHECK: math.absf
func.func @abs(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.abs"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @floor(
// CHECK: math.floor
func.func @floor(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.floor"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @round(
// CHECK: math.roundeven
func.func @round(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.round"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @sqrt(
// CHECK: math.sqrt
func.func @sqrt(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.sqrt"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @exp(
// CHECK: arith.extf
// CHECK: math.exp %{{.*}} : f32
// CHECK: arith.truncf
func.func @exp(%a: tensor<4xf16>) -> tensor<4xf16> {
  %0 = "kiln.exp"(%a) : (tensor<4xf16>) -> tensor<4xf16>
  return %0 : tensor<4xf16>
}

// CHECK-LABEL: func.func @log(
// CHECK: math.log 
func.func @log(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.log"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @log1p(
// CHECK: math.log
// CHECK: arith.select
func.func @log1p(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.log1p"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @sin(
// CHECK: math.roundeven %{{.*}} : f64
// CHECK: math.roundeven {{.*}} : f64
func.func @sin(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.sin"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @cos(
// CHECK: math.absf {{.*}} : f64
func.func @cos(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.cos"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @tanh(
// CHECK: math.tanh
func.func @tanh(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.tanh"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @erf(
// CHECK: math.erf
func.func @erf(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.erf"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @clamp(
// CHECK: arith.cmpf olt
// CHECK-NEXT: arith.select
// CHECK-NEXT: linalg.yield
func.func @clamp(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "kiln.clamp"(%a) {low = 0.0} : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @cast(
// CHECK-SAME: -> tensor<4xi8>
// CHECK: arith.fptosi %{{.*}} : f32 to i32
// CHECK: arith.trunci
func.func @cast(%a: tensor<4xf32>) -> tensor<4xui8> {
  %0 = "kiln.cast"(%a) {to = ui8} : (tensor<4xf32>) -> tensor<4xui8>
  return %0 : tensor<4xui8>
}

// CHECK-LABEL: func.func @bitcast(
// CHECK-SAME: %arg0: tensor<4xi32>
// CHECK: arith.bitcast
func.func @bitcast(%a: tensor<4xui32>) -> tensor<4xf32> {
  %0 = "kiln.bitcast"(%a) {to = f32} : (tensor<4xui32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @compare(
// CHECK: arith.cmpi ult
func.func @compare(%a: tensor<4xui8>, %b: tensor<4xui8>) -> tensor<4xi1> {
  %0 = "kiln.compare"(%a, %b) {predicate = "lt"} : (tensor<4xui8>, tensor<4xui8>) -> tensor<4xi1>
  return %0 : tensor<4xi1>
}

// CHECK-LABEL: func.func @select(
// CHECK: arith.select
func.func @select(%a: tensor<4xi1>, %b: tensor<4xf32>, %c: tensor<f32>) -> tensor<4xf32> {
  %0 = "kiln.select"(%a, %b, %c) : (tensor<4xi1>, tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
