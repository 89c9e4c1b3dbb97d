"""Telling a library's data from a service. Data is never live in a sandbox: its methods write files."""

from __future__ import annotations

import re

from hutch._worker.values.classes import is_from_library

_DATA_PACKAGES = frozenset(
    {"altair", "bokeh", "dask", "docx", "h5py", "ibis", "lxml", "matplotlib", "numpy", "openpyxl", "pandas"}
    | {"plotly", "polars", "pptx", "pyarrow", "seaborn", "xarray", "xml"}
)
_MARKS_OF_DATA = re.compile(
    r"__(array|array_interface|array_namespace|arrow_c_\w+|dataframe|dlpack|geo_interface)__"
    r"|(write|sink|to)_(csv|parquet|excel|feather|netcdf|zarr|pickle|pandas|numpy)|tofile|savefig"
)


def is_data_container(value: object) -> bool:
    """By its package, by the protocols and writers of data, or by having both a length and items.

    Only what a library defines counts: the methods of the user's own class are what they meant to offer.
    """
    if callable(value):
        return False
    bases = [
        base for base in type(value).__mro__ if is_from_library(base) and base.__module__ != "collections.abc"
    ]
    if any(base.__module__.partition(".")[0] in _DATA_PACKAGES for base in bases):
        return True
    names = {name for base in bases for name in vars(base)}
    is_collection = {"__len__", "__getitem__"} <= names and "fit" not in names  # A pipeline is a model.
    return is_collection or any(map(_MARKS_OF_DATA.fullmatch, names))
