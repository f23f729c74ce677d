"""Runs the kernels of any CPU on this one. LLVM maps any vector width to this machine."""

import io
from dataclasses import replace

import netkiln
from netkiln.artifact.notes import read_notes
from netkiln.dialect.bindings import ir, llvm, vector
from netkiln.pipelines import Options, Target, compile_program, vector_units
from netkiln.pipelines.cpu import arm_dots, blocks, dots
from netkiln.pipelines.emit.register import I16, Register
from support import assert_same

HOST = Target.named("cpu")
UNITS = {
    "avx2": vector_units.AVX2,
    "avx512": vector_units.AVX512,
    "neon": vector_units.neon([]),
    "vnni": vector_units.VNNI,
    "neon_dot": vector_units.neon(["dotprod"]),
    "avx_vnni": vector_units.AVX_VNNI,
    "rvv": vector_units.RVV,
    "bf16": vector_units.BF16,
}
_NATIVE = dots.call_intrinsic


def spelled_out(name, like, *operands):
    """What the instructions' manuals say that they compute."""
    (lanes,) = like.handle.type.shape
    if "permvar" in name:
        table, places = operands
        picked = [vector.extract(places.handle, [], [lane]) for lane in range(lanes)]
        picked = [(Register(x, places.dtype) & lanes - 1).convert(None).handle for x in picked]
        dynamic = [ir.ShapedType.get_dynamic_size()]
        found = [vector.extract(table.handle, [at], dynamic) for at in picked]
        return Register(vector.from_elements(like.handle.type, found), like.dtype)
    if "saddlp" in name:
        even, odd = (_picked(*operands, range(at, 2 * lanes, 2)) for at in (0, 1))
        return even.convert(like.dtype) + odd.convert(like.dtype)
    if "smull" in name:  # backwards, since picking all lanes in order would be folded away
        x, w = (_picked(v, range(lanes)[::-1]).convert(like.dtype) for v in operands)
        return _picked(x * w, range(lanes)[::-1])
    *terms, inputs, weights = operands
    (count,) = inputs.handle.type.shape
    for first in range(depth := count // lanes):
        # Picking comes first, since IREE extends the result of a `vector.bitcast` without its sign.
        x, w = (_picked(v, range(first, count, depth)) for v in (inputs, weights))
        terms.append(x.convert(like.dtype) * w.convert(like.dtype))
    return sum(terms[1:], terms[0])


def _picked(v, lanes):
    held = v.handle
    if isinstance(held.type.element_type, ir.BF16Type):
        bits = Register.constant(0, I16).splat(*held.type.shape).handle.type
        held = llvm.bitcast(bits, held)
    return Register(vector.shuffle(held, held, lanes), v.dtype)


def compiled_for(model, unit, monkeypatch, precision="f32"):
    def call(name, *rest):
        return (_NATIVE if name in (HOST.vectors or ()) else spelled_out)(name, *rest)

    for module in arm_dots, blocks, dots:
        monkeypatch.setattr(module, "call_intrinsic", call)
    options = Options(replace(HOST, vectors=unit), precision=precision)
    return compile_program(model._program, options)


def kernel_names(artifact):
    return " ".join(read_notes(io.BytesIO(artifact._vmfb)))


def check(model, feeds, unit, monkeypatch):
    """Against the evaluator. Returns the names of the kernels."""
    artifact = compiled_for(model, unit, monkeypatch)
    assert_same(netkiln.Session(artifact).run(feeds), model.evaluate(feeds), atol=1e-4)
    return kernel_names(artifact)
