"""A cached property that takes no lock.

On Python 3.11, `functools.cached_property` holds one lock for all instances while it computes. A thread that has that
lock and waits for the store would deadlock with one that has the store and reads the property.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached_property(Generic[T]):
    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value
