"""Execution providers, as names for Braze's devices."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._devices import has_device
from ._enums import OrtDeviceVendorId, OrtHardwareDeviceType

CPU = "CPUExecutionProvider"
DEVICES = {
    "CUDAExecutionProvider": "cuda",
    "ROCMExecutionProvider": "hip",
    "MIGraphXExecutionProvider": "hip",
    CPU: "cpu",
}
VENDORS = {"cpu": OrtDeviceVendorId.NONE, "cuda": OrtDeviceVendorId.NVIDIA, "hip": OrtDeviceVendorId.AMD}

Provider = str | tuple[str, Mapping[Any, Any]]
Choices = dict[str, dict[str, str]]
"""Providers in the order of preference, each with its options."""


def get_all_providers() -> list[str]:
    return list(DEVICES)


def get_available_providers() -> list[str]:
    return [provider for provider, device in DEVICES.items() if provider == CPU or has_device(device)]


def get_device() -> str:
    return "CPU" if get_available_providers() == [CPU] else "GPU"


def provider_of(device: str) -> str:
    """`device` is what `Model.device` gives."""
    return next(provider for provider, kind in DEVICES.items() if device.startswith(kind))


def device_for(provider: str, options: Mapping[str, str]) -> str:
    return "cpu" if provider == CPU else f"{DEVICES[provider]}:{options.get('device_id', 0)}"


def read_choices(providers: Sequence[Provider] | None, options: Sequence[Mapping[Any, Any]] | None) -> Choices:
    """Takes the two ways in which a session is given providers and their options."""
    if providers is None:
        return {}
    if not isinstance(providers, Sequence) or not isinstance(options, Sequence | None):
        raise ValueError("providers and provider_options must be lists")
    entries: Sequence[object] = [providers] if isinstance(providers, str) else providers
    if options is not None:
        if len(options) != len(entries):
            raise ValueError(f"found {len(entries)} providers, but {len(options)} provider_options")
        entries = list(zip(entries, options, strict=True))
    choices: Choices = {}
    for entry in entries:
        match (entry, {}) if isinstance(entry, str) else entry:
            case tuple((str(name), Mapping())) if name in choices:
                warnings.warn(f"the provider {name} is listed twice; the first counts", stacklevel=3)
            case tuple((str(name), Mapping() as own)):
                choices[name] = {str(key): str(value) for key, value in own.items()}
            case _:
                raise ValueError(f"found {entry!r}; expected a provider's name, or its name and a dict of options")
    return choices


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    vendor_id: int
    vendor: str
    device_id: int
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str
    ep_options: dict[str, str]
    device: OrtHardwareDevice
    ep_vendor: str = "Braze"
    ep_metadata: dict[str, str] = field(default_factory=dict)


def get_ep_devices() -> list[OrtEpDevice]:
    found = [OrtEpDevice(CPU, {}, OrtHardwareDevice(OrtHardwareDeviceType.CPU, 0, "", 0))]
    for kind in ("cuda", "hip"):
        for index in itertools.count():
            if not has_device(f"{kind}:{index}"):
                break
            hardware = OrtHardwareDevice(OrtHardwareDeviceType.GPU, VENDORS[kind], VENDORS[kind].name, index)
            found.append(OrtEpDevice(provider_of(kind), {"device_id": str(index)}, hardware))
    return found
