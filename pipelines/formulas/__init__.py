"""What elementwise ops compute, for the bodies of linalg ops and the epilogues of kernels alike."""

from netkiln.pipelines.formulas.plain import formula_of, needs_float32
