"""What a handler builds with."""

from netkiln.dialect import Builder


class NetBuilder(Builder):
    is_initializing = True  # the init net runs once, and the predict net for each call
