"""Which kernel runs an op, and with what operands. Importing a module registers its choices."""

from netkiln.pipelines.gpu.selection import attention, lines, pixels, preparation, products
