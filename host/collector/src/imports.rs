//! Redirects calls by rewriting the import tables of the objects that are loaded now.
//!
//! `LD_PRELOAD` would do the same, but programs built with AddressSanitizer refuse to start under it.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;
use std::{ptr, slice};

use libc::{Elf64_Phdr, Elf64_Sym};

use crate::hook::Hook;

/// The relocations that fill a slot with a function's address: `GLOB_DAT` and `JUMP_SLOT`.
const SLOT_RELOCATIONS: [u32; 2] = if cfg!(target_arch = "x86_64") {
    [6, 7]
} else {
    [1025, 1026]
};

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

/// A loaded program or library.
struct Object {
    name: CString,
    base: usize,
    segments: Vec<Elf64_Phdr>,
}

pub fn redirect(hooks: &[Hook]) {
    let hooks: Vec<&Hook> = hooks.iter().filter(|hook| hook.find_real()).collect();
    for object in loaded_objects()
        .iter()
        .filter(|object| !object.holds(hooks.first().map_or(0, |hook| hook.replacement)))
    {
        let name = if object.name.is_empty() {
            ptr::null()
        } else {
            object.name.as_ptr()
        };
        // SAFETY: opening the object waits for a load in progress on another thread, and keeps it mapped until it is
        // closed. The first member of a `link_map` is the base, which shows that it is still the same object.
        unsafe {
            let handle = libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if handle.is_null() {
                continue;
            }
            let mut map: *const usize = ptr::null();
            if libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0
                && *map == object.base
            {
                object.redirect(&Vec::from_iter(
                    hooks.iter().copied().filter(|hook| hook.applies_to(handle)),
                ));
            }
            libc::dlclose(handle);
        }
    }
    // SAFETY: this only clears the error of a failed lookup, which the app would take for its own.
    unsafe { libc::dlerror() };
}

fn loaded_objects() -> Vec<Object> {
    unsafe extern "C" fn add(
        info: *mut libc::dl_phdr_info,
        _: usize,
        objects: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a mapped object, and `objects` is the vector below.
        unsafe {
            let info = &*info;
            (*objects.cast::<Vec<Object>>()).push(Object {
                name: CStr::from_ptr(info.dlpi_name).to_owned(),
                base: info.dlpi_addr as usize,
                segments: slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()).to_vec(),
            });
        }
        0
    }
    let mut objects = Vec::new();
    // SAFETY: `add` expects this vector.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut objects).cast()) };
    objects
}

impl Object {
    fn ranges(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> {
        let segments = self
            .segments
            .iter()
            .filter(move |segment| segment.p_type == kind && segment.p_flags & flags == flags);
        segments.map(|segment| {
            let start = self.base.wrapping_add(segment.p_vaddr as usize);
            start..start + segment.p_memsz as usize
        })
    }

    fn holds(&self, address: usize) -> bool {
        self.ranges(libc::PT_LOAD, 0)
            .any(|range| range.contains(&address))
    }

    /// # Safety
    /// The object is fully loaded, and stays so.
    unsafe fn redirect(&self, hooks: &[&Hook]) -> Option<()> {
        let dynamic = self.ranges(libc::PT_DYNAMIC, 0).next()?;
        // SAFETY: the segment is mapped, and is an array of tags with values.
        let entries = unsafe {
            slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / 16)
        };
        let value = |tag| {
            entries
                .iter()
                .take_while(|entry| entry[0] != 0)
                .find(|entry| entry[0] == tag)
                .map(|entry| entry[1])
        };
        // The loader adds the base to these in most objects, but not in all.
        let address = |tag| {
            value(tag).and_then(|value| {
                [value, self.base.wrapping_add(value)]
                    .into_iter()
                    .find(|&at| self.holds(at))
            })
        };
        let (symbols, names) = (address(DT_SYMTAB)? as *const Elf64_Sym, address(DT_STRTAB)?);
        for (table, size, relative) in [
            (DT_JMPREL, DT_PLTRELSZ, None),
            (DT_RELA, DT_RELASZ, value(DT_RELACOUNT)),
        ] {
            let (Some(table), Some(size)) = (address(table), value(size)) else {
                continue;
            };
            // SAFETY: the loader has just used the same table.
            let table = unsafe {
                slice::from_raw_parts(table as *const Relocation, size / size_of::<Relocation>())
            };
            let slots = table
                .iter()
                .skip(relative.unwrap_or(0))
                .filter(|slot| SLOT_RELOCATIONS.contains(&slot.kind));
            for slot in slots {
                // SAFETY: a relocation names a symbol, and a symbol a string, of the object's own tables.
                let name = unsafe {
                    let symbol = &*symbols.add(slot.symbol as usize);
                    if symbol.st_shndx != 0 {
                        continue;
                    }
                    CStr::from_ptr((names + symbol.st_name as usize) as *const _)
                };
                if let Some(hook) = hooks.iter().find(|hook| hook.name == name) {
                    // SAFETY: the slot holds that function's address, which the replacement stands in for.
                    unsafe { self.write(self.base.wrapping_add(slot.offset), hook.replacement) };
                }
            }
        }
        Some(())
    }

    /// # Safety
    /// `slot` is an import slot of this object.
    unsafe fn write(&self, slot: usize, value: usize) {
        if !self
            .ranges(libc::PT_LOAD, libc::PF_W)
            .any(|range| range.contains(&slot))
        {
            return;
        }
        // SAFETY: the slot is mapped and aligned. Its page gets back the protection that the loader gave it.
        unsafe {
            let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let page_of = |address: usize| address & !(page_bytes - 1);
            let protect =
                |flags| libc::mprotect(page_of(slot) as *mut c_void, page_bytes, flags) == 0;
            let mut sealed = self.ranges(libc::PT_GNU_RELRO, 0);
            let read_only =
                sealed.any(|range| (page_of(range.start)..page_of(range.end)).contains(&slot));
            if !read_only || protect(libc::PROT_READ | libc::PROT_WRITE) {
                AtomicUsize::from_ptr(slot as *mut usize).store(value, Release);
            }
            if read_only {
                protect(libc::PROT_READ);
            }
        }
    }
}
