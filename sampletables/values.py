"""Cheap ways to make and fill immutable values, for the few that opening a file spends its time on."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

_Value = TypeVar("_Value")


def unchecked(kind: type[_Value], fields: dict[str, Any]) -> _Value:
    """A value of fields that a parser has checked; a frozen dataclass's `__init__` is much slower."""
    value = object.__new__(kind)
    value.__dict__.update(fields)
    return value


class lazy(Generic[_Value]):
    """A `cached_property` without the lock that, in Python 3.11, all instances and so all threads share."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> _Value: ...
    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        return instance.__dict__.setdefault(self._name, self._compute(instance))
