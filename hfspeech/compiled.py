"""How our inner loops are compiled by Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(**options: object) -> Callable[[Function], Function]:
    """`numba.njit(**options)` that releases the GIL, and keeps its machine code on disk wherever Numba can write."""

    def decorate(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, nogil=True, **options)(function))
        except RuntimeError:  # the install and the home folder are both read-only, so each process compiles anew
            return cast(Function, numba.njit(nogil=True, **options)(function))

    return decorate
