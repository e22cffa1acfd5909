"""The table of activity record layouts."""

import re
from collections.abc import Iterator

from clang.cindex import Type, TypeKind
from release import SIGNED, Member, Release, is_uuid, members

LEGEND = """\
# kind NAME...                                                the kinds that share one struct
#   size SINCE BYTES                                          its size from that cuptiGetVersion on
#   field SINCE NAME OFFSET WIDTH COUNT u|i|f [LOWEST_BIT BITS]
"""

# CUPTI fills the newest struct that has this stem: `Kernel` stands for CUpti_ActivityKernel9, 10 and so on.
STRUCTS = {
    "MEMCPY": "Memcpy",
    "MEMSET": "Memset",
    "KERNEL CONCURRENT_KERNEL": "Kernel",
    "DRIVER RUNTIME": "API",
    "DEVICE": "Device",
    "CONTEXT": "Context",
    "NAME": "Name",
    "MARKER": "Marker",
    "MARKER_DATA": "MarkerData",
    "OVERHEAD": "Overhead",
    "ENVIRONMENT": "Environment",
    "MEMCPY2": "MemcpyPtoP",
    "UNIFIED_MEMORY_COUNTER": "UnifiedMemoryCounter",
    "FUNCTION": "Function",
    "MODULE": "Module",
    "DEVICE_ATTRIBUTE": "DeviceAttribute",
    "CUDA_EVENT": "CudaEvent",
    "STREAM": "Stream",
    "SYNCHRONIZATION": "Synchronization",
    "EXTERNAL_CORRELATION": "ExternalCorrelation",
    "MEMORY2": "Memory",
    "MEMORY_POOL": "MemoryPool",
    "GRAPH_TRACE": "GraphTrace",
    "JIT": "Jit",
    "DEVICE_GRAPH_TRACE": "DeviceGraphTrace",
    "MEM_DECOMPRESS": "MemDecompress",
    "CONFIDENTIAL_COMPUTE_ROTATION": "ConfidentialComputeRotation",
    "GRAPH_HOST_NODE": "GraphHostNode",
    "COMPUTE_ENGINE_CTX_SWITCH": "ComputeEngineCtxSwitch",
    "HOST_LAUNCH": "HostLaunch",
    "GREEN_CONTEXT": "GreenContext",
}
POINTED_TO = {
    "pAccessPolicyWindow": "CUaccessPolicyWindow",
    "overheadData": "CUpti_ActivityOverheadCommandBufferFullData",
}


def newest_struct(release: Release, stem: str) -> Type | None:
    matches = (re.fullmatch(rf"CUpti_Activity{stem}(\d*)", name) for name in release.typedefs)
    numbered = {int(match[1] or 1): match[0] for match in matches if match}
    return release.typedefs[numbered[max(numbered)]] if numbered else None


def placement(member: Member) -> str:
    type, count = member.type.get_canonical(), 1
    if is_uuid(type):
        return f"{member.offset} 1 16 u"
    if type.kind == TypeKind.CONSTANTARRAY:
        type, count = type.element_type.get_canonical(), type.element_count
    bits = f" {member.bit_offset % 8} {member.bits}" if member.bits else ""
    letter = "i" if type.kind in SIGNED else "f" if type.kind in (TypeKind.FLOAT, TypeKind.DOUBLE) else "u"
    return f"{member.offset} {type.get_size()} {count} {letter}{bits}"


def fields(release: Release, struct: Type) -> Iterator[tuple[str, str]]:
    for member in members(struct):
        yield member.name, placement(member)
        if member.name in POINTED_TO:
            for inner in members(release.typedefs[POINTED_TO[member.name]]):
                yield f"{member.name}->{inner.name}", placement(inner)


def table(releases: list[Release]) -> Iterator[str]:
    for kinds, stem in STRUCTS.items():
        sizes: dict[int, int] = {}
        seen: dict[str, tuple[int, str]] = {}
        for release in releases:
            struct = newest_struct(release, stem)
            if struct is None or f"CUPTI_ACTIVITY_KIND_{kinds.split()[0]}" not in release.constants:
                continue
            sizes.setdefault(struct.get_size(), release.version)
            now = dict(fields(release, struct))
            # The table can only say that a field appeared. No release has yet moved or dropped one.
            if changed := [name for name, (_, place) in seen.items() if now.get(name) != place]:
                raise SystemExit(f"{release.name} moves or drops {changed} of {kinds}")
            for name, place in now.items():
                seen.setdefault(name, (release.version, place))
        yield f"kind {kinds}"
        yield from (f"  size {since} {size}" for size, since in sizes.items())
        yield from (f"  field {since} {name} {place}" for name, (since, place) in seen.items())
