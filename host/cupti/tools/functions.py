"""The tables of driver and runtime functions, and of their parameters' types.

An app may have been built against any release, so a pointer is followed only as far as every release that has the
function agrees on what it leads to.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from clang.cindex import Cursor, CursorKind, Type, TypeKind
from release import SIGNED, UNUSED, Release, enumerators, is_uuid

FUNCTIONS_LEGEND = """\
# DOMAIN ID NAME SYMBOL WORK status|value    what it launches, and whether it returns an error code
#   PARAMETER OFFSET TYPE [in POINTEE] [out POINTEE]
# A TYPE is a letter and a size: Unsigned, sIgned, Float, Pointer, Enumeration, Text or Bytes.
# A POINTEE is a TYPE, a {STRUCT} of types.txt, or text, with @ and the offset of the argument that bounds it."""
TYPES_LEGEND = """\
# STRUCT                ENUMERATION
#   MEMBER OFFSET TYPE    VALUE NAME"""

WORK = {
    "kernel": r"Launch(Grid(Async)?|(Cooperative)?Kernel(ExC?|MultiDevice)?)?",
    "copy": r"Memcpy\w*",
    "memset": r"Memset\w*",
    "graph": r"GraphLaunch\w*",
    "other": r"LaunchHostFunc|MemBatchDecompressAsync|Mem(DiscardAnd)?Prefetch(Batch)?Async",
}
RETURNS_A_VALUE = re.compile(
    r"cudaGetError(Name|String)|cudaCreateChannelDesc|__cuda(Un)?[Rr]egister\w+|__cudaInitModule"
)

# C doesn't say whether a pointer leads to one object or to an array, which may be empty. These rules do.
COUNT = re.compile(r"(num|pNum|nb)[A-Z]\w*|\w*[cC]ount|len|tensorRank")
NOT_A_LENGTH = {
    "ByteCount",
    "numBlocks",
    "numClusters",
    "numLevels",
    "numMipmapLevels",
    "numChannels",
    "NumPackedComponents",
}
ALWAYS_ARRAY = {"args", "kernelParams", "extra", "pBorderColor", "luid", "buffer", "logBuffer"}
SINGLE_BESIDE_A_COUNT = re.compile(
    r"ph?(Graph)?Node|ph?GraphExec|pctx|phCtx|phDesc|module|library|stateOut|nodeParams|pNodeParams|copyParams|"
    r"pCopyParams|memsetParams|pMemsetParams|input|remainder|remaining|failIdx|tensorMap|captureStatus_out|id_out|"
    r"graph_out|dependencies_out|pDependencies_out|edgeData_out|pCudaDeviceCount"
)
# Inputs that the headers don't mark const.
UNMARKED_INPUT = re.compile(
    r"cuCtxCreate ctxCreateParams|\w+ streamCigCaptureParams|\w+ callbackData|\w+ImportPointer (share|export)Data|"
    r"\w+(AddNode|NodeSetParams) nodeParams|\w+WithAttributesAsync (attr|op)|\w+MemPool location"
)

Lines = tuple[str, ...]


@dataclass
class Parameter:
    name: str
    offset: int
    type: str
    directions: tuple[str, ...] = ()
    # `text`, a plain type, or a struct's name and members.
    pointee: str | tuple[str, Lines] | None = None


@dataclass
class Types:
    enumerations: dict[str, dict[int, str]] = field(default_factory=dict)
    structs: dict[str, Lines] = field(default_factory=dict)
    # What has been worked out for the release being read.
    cache: dict[str, Lines] = field(default_factory=dict)

    def enumeration(self, declaration: Cursor) -> str:
        name = declaration.spelling
        if name not in self.cache:
            self.cache[name] = ()
            values = {one.enum_value & 0xFFFFFFFF: one.spelling for one in reversed(enumerators(declaration))}
            self.enumerations.setdefault(name, {}).update(values)
        return name

    def spell(self, type: Type) -> str:
        is_address = type.spelling.removeprefix("const ").startswith("CUdeviceptr")
        type = type.get_canonical()
        if type.kind == TypeKind.ENUM:
            return f"e{type.get_size()}:{self.enumeration(type.get_declaration())}"
        if type.kind == TypeKind.CONSTANTARRAY:
            letter = "t" if type.element_type.kind in (TypeKind.CHAR_S, TypeKind.CHAR_U) else "b"
        elif type.kind == TypeKind.POINTER or is_address:
            letter = "p"
        else:
            others = {TypeKind.RECORD: "b", TypeKind.FLOAT: "f", TypeKind.DOUBLE: "f"}
            letter = "i" if type.kind in SIGNED else others.get(type.kind, "u")
        return f"{letter}{type.get_size()}"

    def leaves(self, name: str, offset: int, type: Type) -> Iterator[tuple[str, int, str]]:
        """Flattens structs and short arrays. A union stays bytes, since C doesn't say which member is in use."""
        plain = type.get_canonical()
        if parts := struct_parts(plain):
            for part in parts:
                inner = f"{name}.{part.spelling}" if part.spelling.isidentifier() else f"{name}.union"
                yield from self.leaves(inner.lstrip("."), offset + part.get_field_offsetof() // 8, part.type)
        elif plain.kind == TypeKind.CONSTANTARRAY and plain.element_count <= 4 and plain.element_type.get_size() > 1:
            for index in range(plain.element_count):
                yield from self.leaves(
                    f"{name}.{index}", offset + index * plain.element_type.get_size(), plain.element_type
                )
        elif name.endswith("luid"):
            yield name, offset, f"b{plain.get_size()}"
        else:
            yield name, offset, self.spell(type)

    def pointee(self, type: Type) -> str | tuple[str, Lines]:
        if not struct_parts(type.get_canonical()):
            return self.spell(type)
        name = type.get_canonical().get_declaration().spelling
        if name not in self.cache:
            self.cache[name] = tuple(" ".join(map(str, leaf)) for leaf in self.leaves("", 0, type))
        return name, self.cache[name]

    def register(self, name: str, lines: Lines) -> str:
        """Names a list of members. One C struct may need several names, where functions agree on different lengths."""
        while self.structs.setdefault(name, lines) != lines:
            name += "_"
        return name

    def table(self) -> Iterator[str]:
        for name, lines in sorted(self.structs.items()):
            yield from ("", name, *(f"  {line}" for line in lines))
        for name, values in sorted(self.enumerations.items()):
            yield from ("", name, *(f"  {value} {label}" for value, label in sorted(values.items())))


def struct_parts(type: Type) -> list[Cursor]:
    """A struct's meaningful members; none for any other type, or for a struct that is only reserved bytes."""
    if type.kind != TypeKind.RECORD or type.get_declaration().kind == CursorKind.UNION_DECL or is_uuid(type):
        return []
    parts = [part for part in type.get_fields() if not UNUSED.match(part.spelling)]
    return [] if any(part.is_bitfield() for part in parts) else parts


def directions(function: str, name: str, target: Type) -> tuple[str, ...]:
    if target.get_canonical().is_const_qualified() or UNMARKED_INPUT.fullmatch(f"{function} {name}"):
        return ("in",)
    return ("in", "out") if name == "instantiateParams" else ("out",)


def parameters(function: str, struct: Type, types: Types) -> Iterator[Parameter]:
    arguments = {one.spelling: one for one in struct.get_canonical().get_fields() if one.spelling != "dummy"}
    counts = {name for name in arguments if COUNT.fullmatch(name) and name not in NOT_A_LENGTH}
    for name, argument in arguments.items():
        offset, plain = argument.get_field_offsetof() // 8, argument.type.get_canonical()
        if plain.kind != TypeKind.POINTER:
            yield from (Parameter(*leaf) for leaf in types.leaves(name, offset, argument.type))
            continue
        parameter = Parameter(name, offset, "p8")
        # A pointer that is spelt as a typedef is a handle.
        target = argument.type.get_pointee()
        if target.kind != TypeKind.INVALID and target.get_size() > 0 and name not in ALWAYS_ARRAY:
            parameter.directions = directions(function, name, target)
            kind = target.get_canonical().kind
            if kind in (TypeKind.CHAR_S, TypeKind.CHAR_U):
                if parameter.directions == ("in",):
                    parameter.pointee = "text"
                elif "len" in arguments:
                    parameter.pointee = f"text@{arguments['len'].get_field_offsetof() // 8}"
            elif kind != TypeKind.FUNCTIONPROTO and (
                not counts or name in counts or SINGLE_BESIDE_A_COUNT.fullmatch(name)
            ):
                parameter.pointee = types.pointee(target)
        yield parameter


def agreed_member(newer: str, older: str) -> str:
    """The line that describes a member in both releases, or an empty one."""
    (name, offset, type), (_, old_offset, old_type) = newer.split(":")[0].split(), older.split(":")[0].split()
    if (offset, type[1:]) != (old_offset, old_type[1:]):
        return ""
    if name.endswith("union"):  # A member that gained alternatives keeps its first name and type.
        return older
    return newer if type == old_type else ""


def narrow(newer: Parameter, older: Parameter) -> None:
    """Keeps of `newer`'s pointee what an app built against the older release has too."""
    if newer.name.endswith(".union"):
        newer.name, newer.type = older.name, older.type
    if isinstance(newer.pointee, tuple) and isinstance(older.pointee, tuple):
        agreed = takewhile(bool, map(agreed_member, newer.pointee[1], older.pointee[1]))
        newer.pointee = (newer.pointee[0], shared) if (shared := tuple(agreed)) else None
    elif str(newer.pointee).split(":")[0] != str(older.pointee).split(":")[0]:
        newer.pointee = None


def canonical(symbol: str) -> str:
    return re.sub(r"_v\d+|_pt[sd][sz]", "", symbol)


def callback_ids(release: Release) -> Iterator[tuple[str, int, str]]:
    for constant, id in release.constants.items():
        match = re.fullmatch(r"CUPTI_(DRIVER|RUNTIME)_TRACE_CBID_(_*cu\w+)", constant)
        if match and not re.search(r"(?i)reserved|deprecated|obsolete|^cuda\d+$", match[2]):
            yield match[1].lower(), id, match[2]


def tables(releases: list[Release]) -> tuple[list[str], list[str]]:
    types = Types()
    symbols: dict[tuple[str, int], str] = {}
    known: dict[tuple[str, int], list[Parameter]] = {}
    for release in releases:
        types.cache.clear()
        for name in ("CUresult", "CUdevice_attribute"):
            types.spell(release.typedefs[name])
        for domain, id, symbol in callback_ids(release):
            symbols[domain, id] = symbol
            if struct := release.typedefs.get(f"{symbol}_params"):
                now = list(parameters(canonical(symbol), struct, types))
                before = {one.offset: one for one in known.get((domain, id), now)}
                if before.keys() != {one.offset for one in now}:
                    raise SystemExit(f"{release.name} changes the parameters of {symbol}")
                for parameter in now:
                    narrow(parameter, before[parameter.offset])
                known[domain, id] = now
    lines = []
    for (domain, id), symbol in sorted(symbols.items()):
        name = canonical(symbol)
        work = next((work for work, pattern in WORK.items() if re.fullmatch(rf"_*cu(da)?(?:{pattern})", name)), "-")
        lines += [
            "",
            f"{domain} {id} {name} {symbol} {work} {'value' if RETURNS_A_VALUE.fullmatch(name) else 'status'}",
        ]
        for one in known.get((domain, id), []):
            pointee = f"{{{types.register(*one.pointee)}}}" if isinstance(one.pointee, tuple) else one.pointee
            followed = "".join(f" {direction} {pointee}" for direction in one.directions if pointee)
            lines.append(f"  {one.name} {one.offset} {one.type}{followed}")
    return lines, list(types.table())
