"""Where the pass over the rows runs, and what the processes of one job tell each other before it does."""

import io
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from bayesmix.errors import BayesmixError, DataError, ModelError
from bayesmix.runtime.numerics import Array, Node, Tree
from bayesmix.text import listing

ROWS = "rows"  # the one axis of our meshes
_PRECISIONS = "float64", "float32"


def on_accelerator() -> bool:
    """Whether JAX runs on a GPU or TPU, where a few large operations beat many small ones."""
    return jax.default_backend() != "cpu"


def _line_up(devices: Any) -> Mesh:
    """A mesh of one axis, in order of process."""
    return Mesh(np.array(sorted(devices, key=lambda d: (d.process_index, d.id))), (ROWS,), (AxisType.Auto,))


class Placement(Node):
    """Where and how the rows are held: `mesh` divides their blocks among devices, and `single` means float32."""

    def __init__(self, mesh: Mesh | None = None, single: bool = False) -> None:
        self.mesh, self.single = mesh, single

    @classmethod
    def of(cls, mesh: Any, precision: str) -> Self:
        if precision not in _PRECISIONS:
            raise ModelError(f"precision must be one of {listing(_PRECISIONS)}, not {precision!r}.")
        if mesh is None:
            return cls(None, precision == "float32")
        if not isinstance(mesh, Mesh):
            raise ModelError(f'mesh must be a JAX mesh such as Mesh(np.array(jax.devices()), ("rows",)), not {mesh!r}.')
        each = np.bincount([device.process_index for device in mesh.devices.flat], minlength=jax.process_count())
        if np.ptp(each):
            raise ModelError("The mesh must have equally many devices from every process. Make it of jax.devices().")
        return cls(_line_up(mesh.devices.flat), precision == "float32")

    @property
    def n_local(self) -> int:
        return 1 if self.mesh is None else len(self.mesh.local_devices)

    @property
    def n_processes(self) -> int:
        return 1 if self.mesh is None else self.mesh.size // self.n_local

    @property
    def process(self) -> int:
        return jax.process_index() if self.n_processes > 1 else 0

    def local(self) -> Self:
        """This process's part."""
        return self.replace(mesh=_line_up(self.mesh.local_devices) if self.mesh and self.n_local > 1 else None)

    def put(self, arrays: Tree) -> Tree:
        """Each array's leading axis is this process's part of the whole, and is split evenly over its devices."""
        if self.mesh is None:
            return jax.device_put(arrays)
        sharding = NamedSharding(self.mesh, PartitionSpec(ROWS))

        def put(own: Array) -> Array:
            return jax.make_array_from_process_local_data(sharding, own, (len(own) * self.n_processes, *own.shape[1:]))

        return jax.tree.map(put, arrays)

    def gather(self, own: Tree) -> Tree:
        """Every process's arrays, stacked. All processes must call this, and what follows, in the same order."""
        if self.n_processes == 1:
            return jax.tree.map(lambda leaf: np.asarray(leaf)[None], own)
        from jax.experimental.multihost_utils import process_allgather

        return process_allgather(jax.tree.map(np.asarray, own))

    def gather_bytes(self, own: bytes) -> list[bytes]:
        lengths = self.gather(len(own))
        padded = self.gather(np.frombuffer(own.ljust(lengths.max() + 1), np.uint8))
        return [message[:length].tobytes() for message, length in zip(padded, lengths, strict=True)]

    def gather_tables(self, own: pd.DataFrame) -> list[pd.DataFrame]:
        if self.n_processes == 1:
            return [own]
        return [pd.read_parquet(io.BytesIO(message)) for message in self.gather_bytes(self.agree(own.to_parquet))]

    def agree(self, work: Callable[[], Any]) -> Any:
        """Do some work of this process's own. If it fails in any process it fails in all, so that none waits."""
        if self.n_processes == 1:
            return work()
        try:
            result = work()
        except Exception as error:
            self.gather_bytes((str(error) if isinstance(error, BayesmixError) else repr(error)).encode())
            raise
        for process, complaint in enumerate(self.gather_bytes(b"")):
            if complaint:
                raise DataError(f"Process {process} can't go on: {complaint.decode()}")
        return result
