"""The ops, by family."""

from netkiln.dialect.ops.blocks import DequantizeBlocks
from netkiln.dialect.ops.constants import Constant, Weight
from netkiln.dialect.ops.contractions import (
    UNBOUNDED,
    Conv,
    ConvTranspose,
    Filtered,
    Fusing,
    Matmul,
)
from netkiln.dialect.ops.control import Group, If, Loop
from netkiln.dialect.ops.detection import NonMaxSuppression, RoiAlign
from netkiln.dialect.ops.elementwise import (
    Abs,
    Add,
    And,
    Atan,
    Binary,
    Bitcast,
    Cast,
    Clamp,
    Compare,
    Cos,
    Div,
    Elementwise,
    Erf,
    Exp,
    Floor,
    Fmod,
    Log,
    Log1p,
    Maximum,
    Minimum,
    Mul,
    Or,
    Pow,
    Rem,
    Round,
    Select,
    Sin,
    Sqrt,
    Sub,
    Tanh,
    Unary,
    Xor,
)
from netkiln.dialect.ops.indexing import (
    Check,
    Combination,
    Gather,
    Nonzero,
    Resample,
    Scatter,
    SegmentReduce,
)
from netkiln.dialect.ops.movement import (
    Broadcast,
    Concat,
    Insert,
    LayoutTransform,
    Pad,
    Reshape,
    Slice,
    Transpose,
)
from netkiln.dialect.ops.quantized import (
    Dequantize,
    Quantize,
    QuantizedAdd,
    QuantizedConv,
    QuantizedConvTranspose,
    QuantizedMatmul,
    Requantize,
    Rounding,
)
from netkiln.dialect.ops.reductions import Cumsum, Reduce, Reduction, Softmax, TopK
from netkiln.dialect.ops.sizes import Iota, Measure, Require, Sizes
from netkiln.dialect.ops.state import Seed, State, Update
from netkiln.dialect.ops.transformers import Attention, Gelu, GroupNorm, LayerNorm, Sigmoid
from netkiln.dialect.ops.windowed import Pool, Windowed
