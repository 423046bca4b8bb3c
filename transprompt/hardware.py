"""The device, its precision, its memory and its random numbers."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from transprompt.config import Precision
from transprompt.errors import InputError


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


def release_memory() -> None:
    """glibc keeps freed memory for the thread that used it, and Tune gives each trial a new thread."""
    if platform.libc_ver()[0] == "glibc":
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
