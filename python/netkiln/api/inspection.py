"""Reports on models, whether or not they compile."""

from collections.abc import Sequence
from dataclasses import replace

from netkiln.api.requests import (
    Bounds,
    Examples,
    Overrides,
    Source,
    State,
    is_list_of_names,
    requests_for,
)
from netkiln.dialect.listing import list_ops
from netkiln.importers import import_model
from netkiln.importers.survey import Survey
from netkiln.pipelines import Options, Target, lower
from netkiln.support import concerning, require
from netkiln.support.errors import require_choice, whole_number
from netkiln.support.files import PathLike
from netkiln.support.report import Report
from netkiln.support.specs import Seeded

_STAGES = "source", "optimized"


def inspect(
    path: Source,
    weights: PathLike | Seeded | None = None,
    *,
    inputs: Examples = None,
    outputs: Sequence[str] | None = None,
    format: str | None = None,
    overrides: Overrides = None,
    state: State = None,
    sizes: Bounds = None,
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
    require_choice(stage, _STAGES, "stage")
    require(is_list_of_names(skip_ops), "skip_ops must be a list of operators")
    if max_feature_length is not None:
        max_feature_length = whole_number(max_feature_length, "the maximum feature length", 1)
    asked = requests_for(path, weights, inputs, outputs, format, overrides, state, sizes)
    require(len(asked) == 1, "a report is for one set of input shapes")
    request = asked[0].request
    if stage == "source":
        survey = Survey(set(skip_ops))
        request = replace(request, walk=survey, max_feature_length=max_feature_length)
        return survey.report(import_model(request))
    require(not len(skip_ops), "operators can be skipped only at the source stage")
    program, assumptions = import_model(request)
    with concerning(request.model):
        optimized = lower(program, stage, Options(Target.named("cpu")))
    return replace(list_ops(optimized), assumptions=assumptions)
