"""Measure the bytes of floating-point storage that a call holds while it runs."""

import gc
import sys
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Usage:
    """Sets of (address, bytes), each without the storages that were there before the call."""

    samples: list
    kept: frozenset

    @property
    def peak_bytes(self):
        return max(_total(sample) for sample in (*self.samples, self.kept))

    @property
    def kept_bytes(self):
        return _total(self.kept)

    @property
    def peak_temporary_bytes(self):
        """The peak of what was freed again: all but the call's result."""
        return max(_total(sample - self.kept) for sample in self.samples)

    def most_at_once(self, at_least):
        """The most storages of ``at_least`` bytes that were alive together."""
        return max(sum(size >= at_least for _, size in sample) for sample in self.samples)


def measure(call):
    """Return ``call()`` and its usage, sampled after each all-gather and each clone."""
    gc.collect()
    before = _live_storages()
    samples = []

    def sample(frame, event, function):
        gathered = event == "return" and "all_gather" in frame.f_code.co_name
        if gathered or (event == "c_return" and function.__name__ == "clone"):
            samples.append(_live_storages() - before)

    previous = sys.getprofile()
    sys.setprofile(sample)
    try:
        result = call()
    finally:
        sys.setprofile(previous)
    assert samples, "the call gathered nothing, so there is nothing to measure"
    return result, Usage(samples, _live_storages() - before)


def _total(storages):
    return sum(size for _, size in storages)


def _referenced_objects():
    """The tensors that a Python object or a running function refers to, and their contents.

    The collector also lists tensors that only C++ holds. gloo's threads may free those at any
    moment, so touching one can crash.
    """
    containers = [each for each in gc.get_objects() if not issubclass(type(each), torch.Tensor)]
    objects = gc.get_referents(*containers)
    frame = sys._getframe(1)
    while frame is not None:
        objects.extend(frame.f_locals.values())
        frame = frame.f_back
    tensors = [each for each in objects if issubclass(type(each), torch.Tensor)]
    return tensors + gc.get_referents(*tensors)  # a DTensor's local tensor is in a slot


def _live_storages():
    # FSDP frees by resizing storages in place, which tensor shapes do not show. A wrapper
    # subclass has no memory of its own, and the plain tensors in it are found by themselves.
    tensors = [
        each
        for each in _referenced_objects()
        if type(each) is torch.Tensor or issubclass(type(each), torch.nn.Parameter)
    ]
    storages = [
        tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
        for tensor in tensors
        # Old releases exchange pickled metadata in byte tensors, which would dwarf a tiny model.
        if tensor.is_floating_point() and not tensor.is_meta
    ]
    return frozenset((each.data_ptr(), each.size() * each.element_size()) for each in storages)
