"""Which kernel runs an op, and with what operands. Importing a module registers its choices."""

from netkiln.pipelines.cpu.selection import (
    attention,
    channelwise,
    detection,
    expansion,
    frames,
    movement,
    preparation,
    products,
    recurrence,
    reductions,
    stems,
    winograd,
)
