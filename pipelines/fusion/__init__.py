"""The three passes that turn ops into calls of a back end's kernels."""

from netkiln.pipelines.fusion.back_end import BackEnd
from netkiln.pipelines.fusion.emission import emit_kernels
from netkiln.pipelines.fusion.grouping import form_groups
from netkiln.pipelines.fusion.preparation import prepare_kernels
