"""A cluster whose workers must have the same plugins as this machine."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from .._runtime.cluster import Cluster
from .._runtime.extras import checked_device
from .._runtime.threads import Item, Result
from ..hookspecs import Context, HermlError
from .code_version import digest_packages
from .plugin_files import LOADED
from .registry import Registry


def _installed_code() -> str:
    registry = Registry.load()
    return digest_packages(registry.modules()) + repr(registry.versions)


class _CheckedCluster(Cluster):
    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        try:
            return super().map(function, items)
        except ModuleNotFoundError as error:
            if error.name not in LOADED:
                raise
            raise HermlError(
                f"The workers cannot load the plugin file {LOADED[error.name].name}. Install it as "
                "a package on every machine, or leave out --scheduler."
            ) from None


@contextmanager
def on_workers(ctx: Context, address: str) -> Iterator[None]:
    """Within the block, `ctx.map` runs on the Dask cluster at this address."""
    with _CheckedCluster.connected(address, ctx) as cluster, ctx.on_cluster(cluster):
        try:
            digests = cluster.client.run(_installed_code)
        except ImportError as error:
            raise HermlError(f"Install herml-plugin on every worker: {error}") from None
        ours = _installed_code()
        if others := [worker for worker, digest in digests.items() if digest != ours]:
            raise HermlError(
                f"The worker {others[0]} has other plugins, or other versions, than this machine."
            )
        try:
            cluster.client.run(checked_device, ctx.device)
        except HermlError as error:
            raise HermlError(f"On a worker: {error}") from None
        yield
