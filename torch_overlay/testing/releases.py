"""Every difference between torch releases that a test would otherwise have to know.

Importable on every release from 1.12. A name that a release lacks is None there, and a
``needs_*`` mark skips the tests that use it.
"""

import contextlib
import importlib
import inspect
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed.fsdp
from torch import nn
from torch.nn.parallel import DistributedDataParallel

RELEASE = tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2])


def _import(module: str) -> Any:
    """Import ``module``, or return None if this release has none.

    One that is there and fails to import is an error: a broken patch must not look like a
    missing feature, and turn its own tests into skips.
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if f"{module}.".startswith(f"{error.name}."):
            return None
        raise


def find(name: str, *modules: str) -> Any:
    """Return ``name`` from the first of ``modules`` that has it, or None."""
    for module in modules:
        if (found := getattr(_import(module), name, None)) is not None:
            return found
    return None


def accepts(function: Any, parameter: str) -> bool:
    """Whether ``function`` exists in this release and has that parameter."""
    return function is not None and parameter in inspect.signature(function).parameters


FSDP = torch.distributed.fsdp.FullyShardedDataParallel
_FSDP1 = ("torch.distributed.fsdp", "torch.distributed.fsdp.fully_sharded_data_parallel")
CPUOffload = find("CPUOffload", *_FSDP1)
MixedPrecision = find("MixedPrecision", *_FSDP1)
ShardingStrategy = find("ShardingStrategy", *_FSDP1)
StateDictType = find("StateDictType", *_FSDP1)

_FSDP2 = ("torch.distributed.fsdp", "torch.distributed._composable.fsdp")
fully_shard = find("fully_shard", *_FSDP2)
MixedPrecisionPolicy = find("MixedPrecisionPolicy", *_FSDP2)
CPUOffloadPolicy = find("CPUOffloadPolicy", *_FSDP2)
FSDPModule = find("FSDPModule", *_FSDP2) or find("FSDP", _FSDP2[1])
AllGatherInput = find("AllGatherInput", _FSDP2[0], f"{_FSDP2[0]}._fully_shard._fsdp_api")

_DTENSOR = ("torch.distributed.tensor", "torch.distributed._tensor")
DTensor = find("DTensor", *_DTENSOR)
Shard = find("Shard", *_DTENSOR)
_init_device_mesh = find("init_device_mesh", "torch.distributed.device_mesh")


def fsdp2_module(name: str) -> Any:
    """Return one of FSDP2's private modules, such as ``_fsdp_param``, or None."""
    return _import(f"{_FSDP2[0]}._fully_shard.{name}") or _import(f"{_FSDP2[1]}.{name}")


HAS_DEVICE_MESH = _init_device_mesh is not None
HAS_FSDP2 = fully_shard is not None
HAS_ALL_GATHER_EXTENSIONS = HAS_FSDP2 and hasattr(
    fsdp2_module("_fsdp_param").FSDPParam, "_init_extensions"
)
HAS_SHARD_PLACEMENT = accepts(fully_shard, "shard_placement_fn")
HAS_UNEVEN_SHARD_PLACEMENT = HAS_SHARD_PLACEMENT and RELEASE >= (2, 16)
HAS_USE_ORIG_PARAMS = accepts(FSDP.__init__, "use_orig_params")
# From 2.12, or in a fork that has picked it. Ours has no limit to its depth.
HAS_UPSTREAMS_DATACLASS_FIX = RELEASE >= (2, 12) or bool(
    find("_MAX_TRAVERSE_DEPTH", "torch.distributed.fsdp._common_utils")
)
HAS_COMPILE = hasattr(torch, "compile")


def needs(present: bool, feature: str) -> pytest.MarkDecorator:
    """A mark that skips unless ``present``, saying that this torch has no ``feature``."""
    return pytest.mark.skipif(not present, reason=f"torch {torch.__version__} has no {feature}")


def needs_release(first: tuple[int, int], reason: str) -> pytest.MarkDecorator:
    """A mark that skips before release ``first``. For what no probe can tell."""
    return pytest.mark.skipif(first > RELEASE, reason=f"before {first[0]}.{first[1]}, {reason}")


needs_fsdp2 = needs(HAS_FSDP2, "FSDP2")
needs_fsdp2_hsdp = needs_release((2, 4), "FSDP2 does not reduce gradients across replicas")
needs_all_gather_extensions = needs(HAS_ALL_GATHER_EXTENSIONS, "FSDP2 all-gather extensions")
needs_shard_placement = needs(HAS_SHARD_PLACEMENT, "shard_placement_fn")
needs_use_orig_params = needs(HAS_USE_ORIG_PARAMS, "use_orig_params")
needs_compile = needs(HAS_COMPILE, "torch.compile")

# What torch imports on the first wrap, backward, optimizer step or save.
_LAZY_IMPORTS = (
    "torch._dynamo",
    "torch._dynamo.compiled_autograd",
    "torch.distributed._functional_collectives",
    "torch.distributed.checkpoint",
    "torch.distributed.checkpoint._fsspec_filesystem",
    "torch.fx.experimental.symbolic_shapes",
    "torch.profiler._cupti_monitor",
    "torch.testing._comparison",
    "torch.utils.serialization",
)


def preload() -> None:
    """Import, before forking, what every rank would otherwise import again."""
    for module in _LAZY_IMPORTS:
        with contextlib.suppress(ImportError):  # only the tests that use it should fail
            importlib.import_module(module)


def make_mesh(device_type: str, shape: Sequence[int], names: Sequence[str] | None = None) -> Any:
    """Build a device mesh over all ranks. Skips the test on a release without meshes."""
    if not HAS_DEVICE_MESH:
        pytest.skip(f"torch {torch.__version__} has no init_device_mesh")
    dim_names = None if names is None else tuple(names)
    return _init_device_mesh(device_type, tuple(shape), mesh_dim_names=dim_names)


def collective_device(group: Any = None) -> torch.device:
    """Where a group takes its tensors. A CPU mesh on a GPU machine has gloo and NCCL both."""
    backend = torch.distributed.get_backend(group)
    if backend == "undefined":  # `init_process_group` was given none
        backend = torch.distributed.get_backend_config(group)
    if "gloo" in backend:
        return torch.device("cpu")
    kind = "sim" if "sim" in backend else "cuda"
    return torch.device(kind, getattr(torch, kind).current_device())


def wrap_fsdp1(module: nn.Module, device: torch.device, **options: Any) -> nn.Module:
    """Make ``module`` one FSDP1 unit on ``device``. ``use_orig_params=False`` works everywhere."""
    if not HAS_USE_ORIG_PARAMS and options.get("use_orig_params") is False:
        del options["use_orig_params"]
    return FSDP(module, device_id=device, **options)


def wrap_ddp(module: nn.Module, device: torch.device, **options: Any) -> nn.Module:
    """Wrap ``module``, which is on ``device``, in DDP."""
    device_ids = None if device.type == "cpu" else [device]
    return DistributedDataParallel(module, device_ids=device_ids, **options)


def _checkpoint_module() -> Any:
    pytest.importorskip("numpy", reason="distributed checkpoints need NumPy")
    package = "torch.distributed" if RELEASE >= (2, 0) else "torch.distributed._shard"
    return importlib.import_module(f"{package}.checkpoint")


def save_checkpoint(state: dict[str, Any], folder: Path) -> None:
    """Write a distributed checkpoint from all ranks."""
    checkpoint = _checkpoint_module()
    save = getattr(checkpoint, "save", None) or checkpoint.save_state_dict
    save(state, storage_writer=checkpoint.FileSystemWriter(folder))


def load_checkpoint(state: dict[str, Any], folder: Path) -> None:
    """Fill this rank's shards in ``state`` from a distributed checkpoint.

    Each rank reads alone, since some releases cannot coordinate a load within a subgroup.
    """
    checkpoint = _checkpoint_module()
    load: Any = getattr(checkpoint, "load", None)
    if not accepts(load, "no_dist"):
        load = checkpoint.load_state_dict
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(single process|load_state_dict.? is deprecated)")
        load(state, storage_reader=checkpoint.FileSystemReader(folder), no_dist=True)


def fsdp1_layout(flat_param: torch.Tensor) -> list[tuple[nn.Module, str, str, int]]:
    """List what an FSDP1 flat parameter holds: owner, attribute, name in the unit, and size."""
    numels = getattr(flat_param, "_numels", None) or flat_param._param_numels
    return [
        (info.module, info.param_name, f"{info.module_name}.{info.param_name}".lstrip("."), numel)
        for info, numel in zip(flat_param._param_infos, numels, strict=True)
    ]
