"""`scf` as Python statements. A body runs once, and what it creates lands in the op's region."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from netkiln.dialect.bindings import ir, scf
from netkiln.pipelines.emit.register import Index, Register, index
from netkiln.support.sizes import Expression

STEPS = "kiln.steps"


def loop(
    stop: Index,
    *,
    start: Index = 0,
    carrying: list[Register] | None = None,
    steps: int | None = None,
) -> Iterator[Index]:
    """`for i in loop(n)` emits an `scf.for`.

    The body updates the list `carrying` in place, and afterwards it holds the loop's results.
    `steps` is how many to count it as, for a driver that limits them, if the bounds do not say.
    """
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= 1:
        yield from range(start, stop)
        return
    carried = [] if carrying is None else carrying
    bounds = (index(bound).handle for bound in (start, stop, 1))
    operation = scf.ForOp(*bounds, [value.handle for value in carried])
    if steps is None and isinstance(stop, Expression) and not isinstance(start, Register):
        steps = stop - start
    if steps is not None:
        operation.attributes[STEPS] = ir.StringAttr.get(str(steps))
    with ir.InsertionPoint(operation.body):
        carried[:] = map(_rebound, carried, operation.inner_iter_args)
        yield Register(operation.induction_variable)
        scf.yield_([value.handle for value in carried])
    carried[:] = map(_rebound, carried, operation.results)


def repeat_while(condition: Callable[[], Register], *, carrying: list[Register]) -> Iterator[None]:
    """As `loop`, but for an `scf.while`. The condition reads the list `carrying` too."""
    types = [value.handle.type for value in carrying]
    operation = scf.WhileOp(types, [value.handle for value in carrying])
    before, after = (region.blocks.append(*types) for region in operation.regions)
    with ir.InsertionPoint(before):
        carrying[:] = map(_rebound, carrying, before.arguments)
        scf.condition(condition().handle, list(before.arguments))
    with ir.InsertionPoint(after):
        carrying[:] = map(_rebound, carrying, after.arguments)
        yield
        scf.yield_([value.handle for value in carrying])
    carrying[:] = map(_rebound, carrying, operation.results)


def _rebound(value: Register, handle: ir.Value) -> Register:
    return Register(handle, value.dtype)


@contextmanager
def when(condition: Register | None, *, carrying: list[Register] | None = None) -> Iterator[None]:
    """The body may update the list `carrying`, as that of a loop does. None always holds."""
    if condition is None:
        yield
        return
    carried = [] if carrying is None else carrying
    unchanged = [value.handle for value in carried]
    operation = scf.IfOp(condition.handle, [x.type for x in unchanged], has_else=bool(carried))
    with ir.InsertionPoint(operation.then_block):
        yield
        scf.yield_([value.handle for value in carried])
    if carried:
        with ir.InsertionPoint(operation.else_block):
            scf.yield_(unchanged)
    carried[:] = map(_rebound, carried, operation.results)
