"""The `kiln` dialect: tensor ops with one meaning each."""

from netkiln.dialect import ops
from netkiln.dialect.builder import Builder
from netkiln.dialect.evaluator import evaluate
from netkiln.dialect.layout import Layout
from netkiln.dialect.op import Op
from netkiln.dialect.program import Program
from netkiln.dialect.region import Region
from netkiln.dialect.spans import Span
from netkiln.dialect.value import Value
from netkiln.dialect.verifier import verify
from netkiln.dialect.window import Window
