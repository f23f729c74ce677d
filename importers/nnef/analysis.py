"""What can be told from a document without evaluating it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from netkiln.importers.nnef import syntax
from netkiln.importers.nnef.operators import BUILTINS
from netkiln.importers.nnef.registry import HANDLERS
from netkiln.importers.nnef.syntax import Assignment, Document, Expression, Invocation
from netkiln.importers.walk import Role, SourceNode, Use

EXTERNALS = "external", "tract_core_external"
STATEMENTS = *EXTERNALS, "variable", "update"  # operations of the graph's body alone
_ROLES: dict[str, Role] = {"variable": "stored", **dict.fromkeys(EXTERNALS, "input")}
_NO_BODY = " (declared without a body)"


def is_tract(document: Document) -> bool:
    """Some of tract's graphs declare nothing, but write tensors as arrays, as only tract allows."""
    return (
        any(word.startswith("tract_") for word in document.extensions)
        or "tract_core_properties" in document.fragments
        or any(_assigns_array(assignment) for assignment in document.graph.body)
    )


def is_pulsed(document: Document) -> bool:
    """Whether tract has made it a graph that takes a stream piece by piece."""
    properties = document.fragments.get("tract_core_properties")
    statements = (properties and properties.body) or ()
    return any(syntax.Literal("pulse.delay") in x.value.walk() for x in statements)


def _assigns_array(assignment: Assignment) -> bool:
    return isinstance(assignment.target, syntax.Name) and isinstance(assignment.value, syntax.Items)


def updated_variables(body: Iterable[Assignment]) -> dict[str, Assignment]:
    """Each `update`, by the name of its variable."""
    updates = {}
    for assignment in body:
        call = assignment.invocation_of("update")
        if call and isinstance(variable := call.argument(0, "variable"), syntax.Name):
            updates[variable.name] = assignment
    return updates


def needed_for(body: Sequence[Assignment], outputs: Iterable[str]) -> list[Assignment]:
    """A variable needs its `update` too, for the next run."""
    sources = defaultdict[str, list[str]](list)  # tract may assign a name again
    for assignment in body:
        for name in assignment.writes:
            sources[name] += assignment.reads
    updates, needed, pending = updated_variables(body), set(), list(outputs)
    while pending:
        if (name := pending.pop()) in sources and name not in needed:
            needed.add(name)
            pending += sources[name] + (updates[name].writes if name in updates else [])
    return [assignment for assignment in body if needed.intersection(assignment.writes)]


def described(
    document: Document, statement: Assignment, quantization: Mapping[str, Invocation]
) -> SourceNode:
    names, value = statement.writes, statement.value
    algorithms = [quantization[name] for name in names if name in quantization]
    lacking = [
        Use(call.name, f"at {call.place}" + _NO_BODY * (call.name in document.fragments))
        for call in _unsupported_calls(document, [value, *algorithms])
    ]
    match value:
        case Invocation(name=operator):
            pass
        case syntax.Operator(symbol=operator):
            pass
        case _:
            operator = "="
    role = _ROLES.get(operator, "computing" if statement.reads else "stored")
    place = str(statement.place)
    return SourceNode(names[0], operator, place, statement.reads, names, lacking, role)


def _fragment_used(call: Invocation) -> str:
    body = call.argument(0, "body") if call.name == "tract_core_scan" else None
    return str(body.value) if isinstance(body, syntax.Literal) else call.name


def _unsupported_calls(document: Document, roots: Iterable[Expression]) -> Iterator[Invocation]:
    known, expressions = {*HANDLERS, *BUILTINS, *STATEMENTS}, list(roots)
    unvisited = {name: f.body for name, f in document.fragments.items() if f.body is not None}
    for expression in expressions:  # grows by the bodies of the fragments that are used
        for call in (node for node in expression.walk() if isinstance(node, Invocation)):
            if (name := _fragment_used(call)) in unvisited:
                expressions += (assignment.value for assignment in unvisited.pop(name))
                known.add(name)
            elif call.name not in known:
                yield call
