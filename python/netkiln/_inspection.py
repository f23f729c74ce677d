"""Reports on models, whether or not they compile."""

from collections.abc import Sequence
from dataclasses import replace

from netkiln._errors import concerning, quoted, require
from netkiln._files import PathLike
from netkiln._report import Report
from netkiln._requests import Inputs, Overrides, requests_for
from netkiln._specs import Seeded
from netkiln.dialect.listing import list_ops
from netkiln.importers import import_model
from netkiln.importers.survey import Survey
from netkiln.pipelines import Options, Target, lower

_STAGES = "source", "optimized"


def inspect(
    path: PathLike,
    weights: PathLike | Seeded | None = None,
    *,
    inputs: Inputs | None = None,
    outputs: Sequence[str] | None = None,
    format: str | None = None,
    overrides: Overrides = None,
    skip_ops: Sequence[str] = (),
    max_feature_length: int | None = None,
    stage: str = "source",
) -> Report:
    """Infers every node's shapes and costs, going on past those that cannot be compiled.

    The first arguments are those of `load`, with one set of input shapes.

    Args:
        skip_ops: Operators to pass over as if they were unsupported.
        max_feature_length: Bounds the results of `fb::lengths_range`.
        stage: "optimized" lists the kiln ops after fusion and layout assignment instead, and so
            needs a model that loads.
    """
    require(stage in _STAGES, f"unknown stage {stage!r}; use one of {quoted(_STAGES)}")
    require(not isinstance(skip_ops, str), "skip_ops must be a list of operators")
    require(
        max_feature_length is None
        or (isinstance(max_feature_length, int) and max_feature_length > 0),
        f"the maximum feature length must be a positive integer, not {max_feature_length!r}",
    )
    request, *others = requests_for(path, weights, inputs, outputs, overrides)
    require(not others, "a report is for one set of input shapes")
    if stage == "source":
        survey = Survey(set(skip_ops))
        request = replace(request, walk=survey, max_feature_length=max_feature_length)
        return survey.report(import_model(request, format))
    require(not skip_ops, "operators can be skipped only at the source stage")
    program, assumptions = import_model(request, format)
    with concerning(path):
        optimized = lower(program, stage, Options(Target.named("cpu")))
    return replace(list_ops(optimized), assumptions=assumptions)
