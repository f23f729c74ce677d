"""What a handler builds with."""

from netkiln.importers.branching import BranchingBuilder


class NetBuilder(BranchingBuilder):
    is_initializing = True  # the init net runs once, and the predict net for each call
