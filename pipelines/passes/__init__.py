"""Passes from kiln IR to better kiln IR."""

from netkiln.pipelines.passes.caches import reserve_caches
from netkiln.pipelines.passes.codes import sink_dequantize
from netkiln.pipelines.passes.decomposition import decompose
from netkiln.pipelines.passes.folding import fold
from netkiln.pipelines.passes.fusion import fuse
from netkiln.pipelines.passes.integers import form_integer_ops
from netkiln.pipelines.passes.invariants import hoist_invariants
from netkiln.pipelines.passes.layouts import assign_layouts
from netkiln.pipelines.passes.recovery import recover_layers
from netkiln.pipelines.passes.redundancy import cse
from netkiln.pipelines.passes.sharing import share_tensors
