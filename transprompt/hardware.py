"""The device, its precision, its memory and its random numbers."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from transprompt.config import Precision
from transprompt.errors import InputError

_GLIBC = platform.libc_ver()[0] == "glibc"
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_keepers: set[object] = set()


def choose_device(name: str) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator or torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"Unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps.") from None
    present = accelerator and accelerator.type == device.type
    if device.type != "cpu" and not (present and (device.index or 0) < torch.accelerator.device_count()):
        raise InputError(f"This machine has no device {name!r}. Use auto or cpu.")
    return device


def uses_bf16(precision: Precision, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bf16"
    # Emulated bf16 is slower than fp32.
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def predicts_in_int8(precision: Precision, device: torch.device) -> bool:
    # From AVX2 on, int8 is twice as fast as the CPU's best floats.
    return precision == "auto" and device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx2"))


@contextmanager
def keeping_memory() -> Iterator[None]:
    """Stops glibc from handing each step's tensors back to the system, only to fault their pages in again."""
    token = object()
    _keepers.add(token)
    _tune_malloc()
    try:
        yield
    finally:
        _keepers.remove(token)
        _tune_malloc()


def _tune_malloc() -> None:
    # With no keeper, these are the values that glibc reaches by itself in a program with large blocks.
    trim, pad = (2**31 - 1, 2**26) if _keepers else (2**26, 2**17)
    for option, value in ((_M_TRIM_THRESHOLD, trim), (_M_TOP_PAD, pad), (_M_MMAP_THRESHOLD, 2**25)) if _GLIBC else ():
        ctypes.CDLL(None).mallopt(option, value)


def release_memory() -> None:
    """glibc keeps freed memory for the thread that used it, and Tune gives each trial a new thread."""
    if _GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def seeded(*key: int, device: torch.device | None = None) -> Iterator[None]:
    """Makes torch's random numbers a function of `key`, and leaves the caller's as they were."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    accelerators = [device] if device and device.type != "cpu" else []
    with torch.random.fork_rng(accelerators, device_type=accelerators[0].type if accelerators else "cuda"):
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        yield
