"""What TorchScript adds to PyTorch's operators. Importing a module registers its handlers."""

from netkiln.importers.aten import handlers
from netkiln.importers.torchscript.handlers import containers, glow, language, stacking
