"""Arguments of the integer operations, as rows on the host or on the GPU."""

from collections.abc import Sequence

from mixgemm.arrays import (
    CPU,
    Array,
    Framework,
    HostArray,
    View,
    device_name,
    framework_of,
    native,
    to_numpy,
    view_of,
)


def rows_view(array: Array, name: str, dtypes: tuple[str, ...]) -> View:
    view = view_of(array, name, dtypes)
    if not view.shape:
        raise ValueError(f"{name} is a scalar; pass an array with at least one dimension")
    return view


def further_view(array: Array, name: str, dtypes: tuple[str, ...], first: Array) -> View:
    """Describes an argument that has to share the first one's device and current stream."""
    view, device = rows_view(array, name, dtypes), view_of(first).device
    if view.device != device:
        raise ValueError(
            f"{name} is on {device_name(view.device)}; move it to {device_name(device)}, "
            "where the first argument is"
        )
    own, wanted = framework_of(array), framework_of(first)
    if device != CPU and own is not wanted:
        raise TypeError(f"{name} is a {own.name} array; use {wanted.name}, like the first argument")
    return view


def host_rows(array: Array) -> HostArray:
    values = to_numpy(array)
    return values.reshape(view_of(values).rows, values.shape[-1])


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class GpuOperation:
    """One operation on the current stream of an array's GPU. It keeps its temporaries alive."""

    def __init__(self, framework: Framework, device: int) -> None:
        self.framework = framework
        self.device = device
        self.stream = framework.current_stream(device)
        self._temporaries: list[Array] = []

    @classmethod
    def beside(cls, array: Array, view: View) -> "GpuOperation":
        return cls(framework_of(array), view.device)

    def result(self, shape: Sequence[int], dtype: str) -> tuple[Array, View]:
        array = self.framework.empty(tuple(shape), dtype, self.device)
        return array, self.framework.view(array)

    def temporary(self, shape: Sequence[int], dtype: str) -> View:
        self._temporaries.append(self.framework.scratch(tuple(shape), dtype, self.device))
        return self.framework.view(self._temporaries[-1])

    def matrix(self, view: View) -> View:
        """The view with two dimensions; of a copy, if no one stride leads from row to row."""
        matrix = view.as_matrix()
        if matrix is None:
            dense = self.temporary(view.shape, view.dtype)
            native().copy_view(dense, view, self.stream)
            return self.matrix(dense)
        return matrix
