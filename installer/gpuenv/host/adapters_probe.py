"""Child process: ask SetupAPI for the display adapters that are present. Prints one Python literal for each.

The registry's own list would also hold the cards that were taken out.
"""

import ctypes
import struct
from collections.abc import Iterator
from ctypes import byref, c_uint32, c_void_p
from uuid import UUID

DISPLAY_CLASS = UUID("4d36e968-e325-11ce-bfc1-08002be10318").bytes_le
DRIVER_VERSION = UUID("a8b865dd-2e3d-4094-ad97-e593a70c75d6").bytes_le + struct.pack("<I", 3)
PROBLEM_CODE = UUID("4340a6c5-93fa-4706-972c-7b648008a5a7").bytes_le + struct.pack("<I", 3)
PRESENT, ALL_CLASSES = 2, 4
DESCRIPTION, COMPATIBLE_IDS, SERVICE = 0, 2, 4
DEVICE_SIZE, LONGEST = 32, 4096


def text_of(data: bytes) -> str:
    return data.decode("utf-16-le", errors="replace").rstrip("\0")


class Device:
    def __init__(self, api: ctypes.CDLL, devices: c_void_p) -> None:
        self.api, self.devices = api, devices
        self.data = ctypes.create_string_buffer(struct.pack("<I", DEVICE_SIZE), DEVICE_SIZE)

    def instance(self) -> str:
        buffer = ctypes.create_string_buffer(LONGEST)
        self.api.SetupDiGetDeviceInstanceIdW(self.devices, self.data, buffer, LONGEST // 2, None)
        return text_of(buffer.raw)

    def registered(self, number: int) -> str:
        buffer = ctypes.create_string_buffer(LONGEST)
        self.api.SetupDiGetDeviceRegistryPropertyW(self.devices, self.data, number, None, buffer, LONGEST, None)
        return text_of(buffer.raw)

    def value(self, key: bytes) -> bytes:
        """Zeros, where it has none."""
        buffer = ctypes.create_string_buffer(LONGEST)
        self.api.SetupDiGetDevicePropertyW(self.devices, self.data, key, byref(c_uint32()), buffer, LONGEST, None, 0)
        return buffer.raw

    def report(self) -> dict[str, object]:
        return {
            "instance": self.instance(),
            "name": self.registered(DESCRIPTION),
            "service": self.registered(SERVICE),
            "driver": text_of(self.value(DRIVER_VERSION)),
            "problem": int.from_bytes(self.value(PROBLEM_CODE)[:4], "little"),
        }


def listed(api: ctypes.CDLL, setup_class: bytes | None, bus: str | None, flags: int) -> Iterator[Device]:
    api.SetupDiGetClassDevsW.restype = c_void_p
    devices, index = c_void_p(api.SetupDiGetClassDevsW(setup_class, bus, None, flags)), 0
    while api.SetupDiEnumDeviceInfo(devices, index, (device := Device(api, devices)).data):
        yield device
        index += 1


def main() -> None:
    api = ctypes.CDLL("setupapi.dll")
    displays = {device.instance(): device for device in listed(api, DISPLAY_CLASS, None, PRESENT)}
    # A card that never had a driver is in no class. Its PCI class code tells what it is.
    for device in listed(api, None, "PCI", PRESENT | ALL_CLASSES):
        if "PCI\\CC_03" in device.registered(COMPATIBLE_IDS).upper():
            displays.setdefault(device.instance(), device)
    for device in displays.values():
        print(ascii(device.report()))


if __name__ == "__main__":
    main()
