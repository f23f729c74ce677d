"""Reads the attributes of an archive's modules, and of the other objects that those hold."""

from collections.abc import Callable
from functools import partial
from typing import Any

from netkiln.importers.torchscript.script import Module
from netkiln.importers.unavailable import Unavailable


def module_of(torch: Any, module: Any, plain: Callable[[Any], Any]) -> Module:
    def attribute(get: Callable[[str], Any], name: str, _: str) -> Any:
        try:
            found = get(name)
        except (RuntimeError, AttributeError):
            return Unavailable(f"PyTorch cannot give the value of the attribute {name!r}")
        return plain(found)

    def read(name: str, printed_type: str) -> Any:
        if type := _scripted_class(torch, module, name, printed_type):
            return Module(partial(attribute, partial(_part, torch, module, name, type)))
        return attribute(module.getattr, name, printed_type)

    return Module(read)


def _scripted_class(torch: Any, module: Any, name: str, printed_type: str) -> Any:
    """The attribute's type, if it is a class of the archive's that is no module."""
    is_class = printed_type.startswith("__torch__.") and ".torch.classes." not in printed_type
    if not (is_class and isinstance(module, torch._C.ScriptModule)):
        return None
    own = torch._C.ConcreteModuleType.from_jit_type(module._type()).get_attributes()
    return own[name][0] if name in own and own[name][0].kind() == "ClassType" else None


def _part(torch: Any, module: Any, owner: str, type: Any, name: str) -> Any:
    """Python cannot have an instance without its class's source, but a graph can look into it."""
    graph = torch._C.Graph()
    value = graph.addInput().setType(module._type())
    for step, result in (owner, type), (name, torch._C.AnyType.get()):
        node = graph.insertNode(graph.create("prim::GetAttr", [value]).s_("name", step))
        value = node.output().setType(result)
    graph.registerOutput(value)
    return torch._C._create_function_from_graph("look_up", graph)(module)
