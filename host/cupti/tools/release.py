"""One release's headers, parsed by libclang."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from clang.cindex import Cursor, CursorKind, Diagnostic, Index, TranslationUnit, Type, TypeKind
from headers import FOLDER

SIGNED = {TypeKind.SCHAR, TypeKind.CHAR_S, TypeKind.SHORT, TypeKind.INT, TypeKind.LONG, TypeKind.LONGLONG}
# CUDA's interop headers need these names from OpenGL and VDPAU, whose own headers are in no wheel.
STAND_INS = {
    "GL/gl.h": "#pragma once\ntypedef unsigned GLuint; typedef unsigned GLenum;",
    "vdpau/vdpau.h": "#pragma once\ntypedef unsigned VdpDevice, VdpVideoSurface, VdpOutputSurface;"
    "typedef int VdpGetProcAddress(VdpDevice, unsigned, void **);",
}
SOURCE = """
#include <vdpau/vdpau.h>
#include <cupti.h>
#include <cuda_runtime_api.h>
#include <generated_cudaGL_meta.h>
#include <generated_cudaVDPAU_meta.h>
#include <generated_cuda_gl_interop_meta.h>
#include <generated_cuda_vdpau_interop_meta.h>
"""
UNUSED = re.compile(r"_*(pad\d*$|(internal_)?padding|reserved|unused|internal$|future$)", re.IGNORECASE)


@dataclass(frozen=True)
class Member:
    """A member that holds no other: a scalar, a pointer, an array or a UUID."""

    name: str
    bit_offset: int
    type: Type
    bits: int | None

    @property
    def offset(self) -> int:
        return self.bit_offset // 8


def members(struct: Type, prefix: str = "", bit_offset: int = 0) -> Iterator[Member]:
    """Flattens a struct, joining nested names by dots and leaving out padding."""
    struct = struct.get_canonical()
    for field in struct.get_fields():
        named = field.spelling.isidentifier()
        if named and UNUSED.match(field.spelling):
            continue
        offset = bit_offset + field.get_field_offsetof()
        if field.type.get_canonical().kind == TypeKind.RECORD and not is_uuid(field.type):
            yield from members(field.type, f"{prefix}{field.spelling}." if named else prefix, offset)
        else:
            bits = field.get_bitfield_width() if field.is_bitfield() else None
            yield Member(prefix + field.spelling, offset, field.type, bits)


def is_uuid(type: Type) -> bool:
    return type.get_canonical().get_declaration().spelling == "CUuuid_st"


class Release:
    def __init__(self, name: str) -> None:
        self.name = name
        self.include = FOLDER / name / "include"
        builtin = subprocess.check_output(["cc", "-print-file-name=include"], text=True).strip()
        flags = [f"-I{self.include}", f"-I{FOLDER}/crt/include", "-I/stand-ins", "-isystem", builtin, "-w"]
        files = [("all.c", SOURCE), *((f"/stand-ins/{path}", text) for path, text in STAND_INS.items())]
        unit = Index.create().parse("all.c", flags, files, TranslationUnit.PARSE_SKIP_FUNCTION_BODIES)
        if errors := [str(one) for one in unit.diagnostics if one.severity >= Diagnostic.Error]:
            raise SystemExit(f"{name}: " + "\n".join(errors))
        self.typedefs: dict[str, Type] = {}
        self.functions: dict[str, Cursor] = {}
        self.constants: dict[str, int] = {}
        for cursor in unit.cursor.get_children():
            if cursor.kind == CursorKind.TYPEDEF_DECL:
                self.typedefs[cursor.spelling] = cursor.underlying_typedef_type
            elif cursor.kind == CursorKind.FUNCTION_DECL:
                self.functions[cursor.spelling] = cursor
            elif cursor.kind == CursorKind.ENUM_DECL:
                self.constants.update((one.spelling, one.enum_value) for one in enumerators(cursor))
        text = (self.include / "cupti_version.h").read_text()
        self.version = int(re.findall(r"#define CUPTI_API_VERSION (\d+)", text)[0])


def enumerators(enum: Cursor) -> list[Cursor]:
    return [child for child in enum.get_children() if child.kind == CursorKind.ENUM_CONSTANT_DECL]
