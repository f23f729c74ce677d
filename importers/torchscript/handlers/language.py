"""Constants, attributes, exceptions and the optimizer's nodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers.aten.handlers import joining, views
from netkiln.importers.aten.promotion import Number, result_type
from netkiln.importers.aten.registry import handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.torchscript import literals
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.importers.torchscript.lists import Run
from netkiln.importers.torchscript.script import Module
from netkiln.importers.torchscript.snapshot import UNINITIALIZED, Instance
from netkiln.importers.unavailable import Unavailable
from netkiln.support import NetkilnError, require
from netkiln.support.sizes import Expression


@dataclass(frozen=True)
class _Message:
    """A string of which a run decides a part. It serves an exception, and cannot be compared."""

    text: str

    def __str__(self) -> str:
        return self.text


class _GradientMode(Instance):
    """Such as `torch.no_grad()`."""


@handles("prim::Constant")
def constant(b: ScriptBuilder) -> Any:
    require(len(b.node.outputs) == 1, "a constant has one result")
    name, type = b.node.outputs[0]
    if name in b.script.constants:
        value = b.script.constants[name]
    elif type == "Function":
        return Unavailable("it is a function")
    else:
        value = _printed(b, type) if "value" in b.node.attributes else None
    datum = b.stored(value)
    if isinstance(datum, Tensor) and not datum.rank:
        datum.stands_for_number = datum.spec.dtype in (np.float64, np.int64)
    return datum


def _printed(b: ScriptBuilder, type: str) -> Any:
    try:
        return b.attribute("value", type)
    except NetkilnError as error:
        if (spec := literals.declared_spec(type)) is None:
            raise
        b.walk.object_to(str(error))
        return Tensor(b.placeholder(spec), is_constant=True)


@handles("prim::GetAttr")
def module_attribute(b: ScriptBuilder, module: Module) -> Any:
    require(len(b.node.outputs) == 1, "an attribute is one result")
    return b.module_attribute(module, b.node.outputs[0].type).value


@handles("prim::SetAttr")
def set_module_attribute(b: ScriptBuilder, module: Module, value: Any) -> None:
    b.module_attribute(module).value = value


@handles("prim::CreateObject")
def create_object(b: ScriptBuilder) -> Instance:
    is_mode = any("autograd.grad_mode" in output.type for output in b.node.outputs)
    return _GradientMode() if is_mode else Instance()


@handles("prim::GetAttr")
def get_attribute(b: ScriptBuilder, instance: Instance) -> Any:
    return instance.get(b.attribute("name", "str"), UNINITIALIZED)


@handles("prim::SetAttr")
def set_attribute(b: ScriptBuilder, instance: Instance, value: Any) -> None:
    b.check_changeable(instance)
    instance[b.attribute("name", "str")] = value


@handles("prim::Enter prim::Exit")
def enter_or_exit(b: Builder, context: Instance) -> None:
    require(isinstance(context, _GradientMode), "the only supported context is torch.no_grad()")


@handles("prim::CallMethod prim::CallFunction")
def call_by_name(b: Builder, *_: Any) -> None:
    raise NetkilnError("the text lacks what it calls; print module.inlined_graph, not module.graph")


@handles("prim::Uninitialized")
def uninitialized(b: Builder) -> Unavailable:
    return UNINITIALIZED


@handles("prim::unchecked_cast prim::unchecked_unwrap_optional _unwrap_optional")
@handles("prim::profile prim::profile_ivalue wait")
def identity(b: Builder, x: Any = None) -> Any:
    return x


@handles("prim::IfThenElse")
def if_then_else(b: Builder, condition: bool, then: Any, otherwise: Any) -> Any:
    return then if condition else otherwise


@handles("prim::FusedConcat")
def fused_concat(b: ScriptBuilder, *parts: Value) -> Value:
    return joining.concat(b, list(parts), b.attribute("dim", "int"))


@handles("prim::ConstantChunk")
def constant_chunk(b: ScriptBuilder, x: Tensor) -> list[Tensor]:
    return views.chunk(b, x, b.attribute("chunks", "int"), b.attribute("dim", "int"))


@handles("prim::TypeCheck prim::RequiresGradCheck")
def passed_check(b: Builder, *checked: Any) -> tuple[Any, ...]:
    """The branch that it guards computes the same as its fallback."""
    return *checked, True


@handles("prim::isinstance")
def is_instance(b: ScriptBuilder, x: Any) -> bool:
    def has(x: Any, type: str) -> bool:
        if type.endswith("?"):
            return x is None or has(x, type[:-1])
        if type.endswith("[]"):
            return isinstance(x, list) and all(has(item, type[:-2]) for item in x)
        simple = {"Tensor": "Tensor", "AnyListType": "list", "AnyTupleType": "tuple"}
        simple |= {n: n for n in ("int", "float", "bool", "str", "list", "tuple", "NoneType")}
        require(
            type in simple and not isinstance(x, Unavailable), f"cannot test for the type {type}"
        )
        if isinstance(x, Run):
            x = Number(x.cells.value) if x.holds_numbers else x.cells
        if isinstance(x, Number | Expression):
            x = result_type(x).type(0).item()
        return bool(x.__class__.__name__ == simple[type])

    types = b.node.attributes.get("types", "").removeprefix("[").removesuffix("]")
    return any(has(x, type) for type in types.split(", "))


@handles("prim::RaiseException")
def raise_exception(b: ScriptBuilder, message: str | _Message, type: str | None = None) -> None:
    b.fail(f"the model raises {(type or 'an exception').removeprefix('builtins.')}: {message}")


@handles("format")
def format_text(b: Builder, template: str, *items: Any) -> str | _Message:
    for item in items:
        template = template.replace("{}", str(item), 1)
    return template if _is_known(items) else _Message(template)


def _is_known(datum: Any) -> bool:
    if isinstance(datum, list | tuple):
        return all(map(_is_known, datum))
    return datum is None or isinstance(datum, int | float | str)


@handles("str")
def as_text(b: Builder, item: Any) -> str | _Message:
    return format_text(b, "{}", item)


@handles("add")
def joined_messages(b: Builder, start: str | _Message, end: str | _Message) -> _Message:
    return _Message(f"{start}{end}")


@handles("warn prim::Print set_grad_enabled")
def without_effect(b: Builder, *_: Any) -> None:
    return None


@handles("is_grad_enabled is_autocast_enabled is_autocast_cpu_enabled has_torch_function")
def disabled(b: Builder, *_: Any) -> bool:
    return False


@handles("is_scripting")
def enabled(b: Builder) -> bool:
    return True
