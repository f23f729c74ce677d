"""PyTorch's operators, apart from any of its file formats.

A front end imports `handlers`, makes an `AtenBuilder`, and passes each node to `registry.call`.
FlexFlow's layers share the rules for types and images.
"""
