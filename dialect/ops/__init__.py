"""The ops, by family."""

from netkiln.dialect.ops.constants import Constant, Weight
from netkiln.dialect.ops.contractions import UNBOUNDED, Conv, Filtered, Fusing, Matmul
from netkiln.dialect.ops.elementwise import (
    Abs,
    Add,
    And,
    Binary,
    Cast,
    Ceil,
    Clamp,
    Compare,
    Cos,
    Div,
    Elementwise,
    Erf,
    Exp,
    Floor,
    Log,
    Log1p,
    Maximum,
    Minimum,
    Mul,
    Neg,
    Not,
    Or,
    Pow,
    Rem,
    Round,
    Select,
    Sin,
    Sqrt,
    Sub,
    Tanh,
    Xor,
)
from netkiln.dialect.ops.indexing import Gather
from netkiln.dialect.ops.movement import (
    Broadcast,
    Concat,
    LayoutTransform,
    Pad,
    Reshape,
    Slice,
    Transpose,
)
from netkiln.dialect.ops.reductions import Reduce, Reduction, Softmax
from netkiln.dialect.ops.windowed import Pool, Windowed
