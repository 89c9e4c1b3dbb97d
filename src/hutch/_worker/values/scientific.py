"""scipy's sparse arrays, torch's tensors, xarray's labelled arrays and Plotly's figures, as plain parts."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from .arrays import require_array
from .errors import require
from .format import ANY, Node, all_of, builds
from .losses import report_loss
from .standard import require_plain

_COMPRESSED = ("csr", "csc")


def lower_sparse(value: Any) -> Node | None:
    sparse = sys.modules["scipy.sparse"]
    if not sparse.issparse(value):
        return None
    is_matrix, shape = bool(sparse.isspmatrix(value)), tuple(map(int, value.shape))
    if value.format in _COMPRESSED:
        return Node(
            "scipy.sparse", (value.format, is_matrix, shape, [value.data, value.indices, value.indptr])
        )
    if value.format != "coo":
        report_loss(f"A {type(value).__name__} arrived in COO format. Convert it with .to{value.format}().")
    value = value.tocoo()
    return Node("scipy.sparse", ("coo", is_matrix, shape, [value.data, *value.coords]))


@builds("scipy.sparse", str, bool, tuple, list)
def _sparse(layout: str, is_matrix: bool, shape: tuple[int, ...], parts: list[Any]) -> Any:
    require(layout in (*_COMPRESSED, "coo") and all_of(shape, int), "it has a malformed sparse array")
    for index, part in enumerate(parts):
        require_array(part, "i" if index else "biufc", ndim=1)
    cls = getattr(importlib.import_module("scipy.sparse"), f"{layout}_{'matrix' if is_matrix else 'array'}")
    if layout == "coo":
        return cls((parts[0], tuple(parts[1:])), shape=shape)
    array = cls(tuple(parts), shape=shape)
    # scipy's C code trusts these, and its own check skips them when nothing is stored.
    require((array.indptr[1:] >= array.indptr[:-1]).all(), "it has a malformed sparse array")
    array.check_format(full_check=True)
    return array


def lower_tensor(value: Any) -> Node | None:
    """None for a tensor that is more than its numbers: one on a device, or in a graph of gradients."""
    torch = sys.modules["torch"]
    if not isinstance(value, torch.Tensor) or value.grad_fn is not None or value.device.type != "cpu":
        return None
    if value.layout != torch.strided or value.is_quantized or value.grad is not None:
        return None
    is_brain_float = value.dtype == torch.bfloat16  # numpy lacks it.
    numbers = value.detach().view(torch.int16) if is_brain_float else value
    return Node("torch.tensor", (numbers.numpy(force=True), is_brain_float, value.requires_grad))


@builds("torch.tensor", ANY, bool, bool)
def _tensor(array: Any, is_brain_float: bool, requires_grad: bool) -> Any:
    require_array(array, "biufc")
    torch = importlib.import_module("torch")
    tensor = torch.from_numpy(array)
    return (tensor.view(torch.bfloat16) if is_brain_float else tensor).requires_grad_(requires_grad)


def lower_labelled(value: Any) -> Node | None:
    xr = sys.modules["xarray"]
    if not isinstance(value, xr.DataArray | xr.Dataset):
        return None
    if any(index.nlevels > 1 for index in value.indexes.values()):
        return None

    def parts(variables: Any) -> dict[Any, Any]:
        return {name: (one.dims, one.values, dict(one.attrs)) for name, one in variables.items()}

    if isinstance(value, xr.Dataset):
        return Node("xarray.dataset", (parts(value.data_vars), parts(value.coords), dict(value.attrs)))
    return Node("xarray.array", (parts({value.name: value}), parts(value.coords)))


def _variables(parts: dict[Any, Any]) -> dict[Any, Any]:
    for part in parts.values():
        require(type(part) is tuple and len(part) == 3, "it has a malformed xarray variable")
        require(type(part[0]) is tuple and type(part[2]) is dict, "it has a malformed xarray variable")
        require_array(part[1])
    return {name: importlib.import_module("xarray").Variable(*part) for name, part in parts.items()}


@builds("xarray.dataset", dict, dict, dict)
def _dataset(data: dict[Any, Any], coords: dict[Any, Any], attrs: dict[Any, Any]) -> Any:
    return importlib.import_module("xarray").Dataset(_variables(data), _variables(coords), attrs)


@builds("xarray.array", dict, dict)
def _data_array(data: dict[Any, Any], coords: dict[Any, Any]) -> Any:
    ((name, variable),) = _variables(data).items()
    return importlib.import_module("xarray").DataArray(variable, _variables(coords), name=name)


def lower_plot(value: Any) -> Node | None:
    if not isinstance(value, sys.modules["plotly.basedatatypes"].BaseFigure):
        return None
    # The figure's own `to_dict` would turn its arrays into base64.
    traces, frames = ([part.to_plotly_json() for part in parts] for parts in (value.data, value.frames))
    return Node("plotly.figure", (traces, value.layout.to_plotly_json(), frames))


@builds("plotly.figure", list, dict, list)
def _plot(traces: list[Any], layout: dict[Any, Any], frames: list[Any]) -> Any:
    require_plain([traces, layout, frames])
    return importlib.import_module("plotly.graph_objects").Figure(traces, layout, frames)
