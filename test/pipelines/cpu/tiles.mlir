// RUN: netkiln-opt %s --pass select-kernels --target x86-64-v4 | FileCheck %s --check-prefix AVX512
// RUN: netkiln-opt %s --pass select-kernels --target x86-64-v3 | FileCheck %s --check-prefix AVX2
// RUN: netkiln-opt %s --pass select-kernels --target aarch64 | FileCheck %s --check-prefix NEON
// RUN: netkiln-opt %s --pass select-kernels --target x86-64 | FileCheck %s --check-prefix NONE

// The sums fill the register file, and only the last, partial vector is stored in part.

// AVX512: :24 = scf.for
// AVX512: vector.fma {{.*}} : vector<16xf32>
// AVX512-NOT: vector.shuffle
// AVX512: scf.if
// AVX512: vector.store {{.*}}, vector<2xf32>
// AVX2: :12 = scf.for
// AVX2: vector.fma {{.*}} : vector<8xf32>
// NEON: :20 = scf.for
// NEON: vector.fma {{.*}} : vector<4xf32>
// NONE: kiln.matmul
func.func @matmul(%a: tensor<96x32xf32>, %b: tensor<32x242xf32>) -> tensor<96x242xf32> {
  %0 = "kiln.matmul"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (tensor<96x32xf32>, tensor<32x242xf32>) -> tensor<96x242xf32>
  return %0 : tensor<96x242xf32>
}
