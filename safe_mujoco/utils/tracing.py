"""Tracing a torch function, with any autograd calls in it, into a flat list of operations.

A traced function runs once on example inputs, whose shapes are then fixed. It must not branch on a
tensor's value, and all other tensors that it reads must change only in place. Tracing patches
`nn.Module`, so no other thread may use torch meanwhile.

Each torch call releases the GIL, even for a view, so the number of calls limits two threads.
"""

import functools
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

_ATEN = torch.ops.aten
_IDENTITY_OPERATORS = (_ATEN.alias.default, _ATEN.detach.default)
_FILL_OPERATORS = (_ATEN.ones_like.default, _ATEN.new_full.default)  # they read only a shape


def trace_function[Result](
    function: Callable[..., Result], *inputs: Tensor
) -> Callable[..., Result]:
    """Return a function that replays the operations of `function` without autograd."""
    module = _trace_module(function, inputs)
    constants: set[fx.Node] = set()
    views: set[fx.Node] = set()  # captured tensors and their views, which follow in-place changes
    for node in module.graph.nodes:
        sources, is_view = node.all_input_nodes, getattr(node.target, "is_view", False)
        if node.op == "get_attr" or (is_view and sources[0] in views):
            views.add(node)
        elif node.op == "call_function" and constants.issuperset(sources):
            constants.add(node)
    return _split_module(module, constants | views)()


def trace_closure[Result](
    make_function: Callable[[], Callable[..., Result]], *inputs: Tensor
) -> Callable[[], Callable[..., Result]]:
    """Return a traced `make_function`. Each call of it computes all that is free of `inputs`."""
    module = _trace_module(lambda *values: make_function()(*values), inputs)
    independent: set[fx.Node] = set()
    for node in module.graph.nodes:
        if node.op in ("get_attr", "call_function") and independent >= {*node.all_input_nodes}:
            independent.add(node)
    return _split_module(module, independent)


def _trace_module(function: Callable[..., Any], inputs: tuple[Tensor, ...]) -> fx.GraphModule:
    with torch.enable_grad():
        module = make_fx(lambda values: function(*values))(inputs)
    for node in module.graph.nodes:
        if node.target in _IDENTITY_OPERATORS:
            node.replace_all_uses_with(node.args[0])
        elif node.target is _ATEN.t.default and node.args[0].target is _ATEN.t.default:
            node.replace_all_uses_with(node.args[0].args[0])
        elif node.target in _FILL_OPERATORS:
            value = node.args[2] if node.target is _ATEN.new_full.default else 1
            node.target, node.args = _ATEN.full.default, (list(node.meta["val"].shape), value)
            node.kwargs = {"dtype": node.meta["val"].dtype}
    module.graph.eliminate_dead_code()
    return module


def _split_module(
    module: fx.GraphModule, setup_nodes: set[fx.Node]
) -> Callable[[], Callable[..., Any]]:
    """Return a function that runs `setup_nodes`, and returns a function that runs the others."""
    *nodes, output = module.graph.nodes
    inputs = [node for node in nodes if node.op == "placeholder"]
    setup = [node for node in nodes if node in setup_nodes]
    body = [node for node in nodes if node not in setup_nodes and node not in inputs]
    shared = [node for node in setup if not setup_nodes.issuperset(node.users)]
    run_setup = _compile_nodes(module, [], setup, shared)
    run_body = _compile_nodes(module, [*shared, *inputs], body, output.args[0][0])
    return lambda: functools.partial(run_body, *run_setup())


def _compile_nodes(
    module: fx.GraphModule, inputs: Iterable[fx.Node], nodes: Iterable[fx.Node], output: Any
) -> Callable[..., Any]:
    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in nodes:
        copies[node] = copy = graph.node_copy(node, copies.__getitem__)
        # torch's own functions and methods parse their arguments faster than `torch.ops` does.
        name = str(node.target).split(".")[1] if str(node.target).startswith("aten.") else ""
        if isinstance(getattr(torch, name, None), BuiltinFunctionType):
            copy.target = getattr(torch, name)
        elif name.endswith("_") or name in ("view", "expand"):
            copy.op, copy.target = "call_method", name
    graph.output(fx.map_arg(output, copies.__getitem__))
    return torch.inference_mode()(fx.GraphModule(module, graph).forward)
