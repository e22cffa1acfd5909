//! The import and symbol tables of loaded programs and libraries.
//!
//! They are read from memory, since the file may be gone or replaced. Section headers are not
//! mapped, so everything is found as the loader finds it: through the dynamic segment.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::{ptr, slice};

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Rela64, Sym64};
use object::read::StringTable;
use object::read::elf::{Dyn, GnuHashTable, ProgramHeader, Sym};
use object::{NativeEndian, Pod};

type Segment = ProgramHeader64<NativeEndian>;
type Symbol = Sym64<NativeEndian>;
type Relocation = Rela64<NativeEndian>;

/// The relocations that fill a slot with a function's address. A call through the PLT uses a
/// `JUMP_SLOT`, and a function pointer or a call under `-fno-plt` uses `GLOB_DAT`.
const SLOT_RELOCATIONS: [u32; 2] = if cfg!(target_arch = "x86_64") {
    [elf::R_X86_64_GLOB_DAT, elf::R_X86_64_JUMP_SLOT]
} else {
    [elf::R_AARCH64_GLOB_DAT, elf::R_AARCH64_JUMP_SLOT]
};

/// A program or library that was loaded a moment ago. Another thread may be unloading it.
pub struct Image {
    /// This is empty for the program itself.
    path: CString,
    base: usize,
    segments: Vec<Segment>,
}

/// An image that is fully loaded, and stays so while this lives.
pub struct PinnedImage {
    image: Image,
    handle: *mut c_void,
}

/// A function or variable that an image takes from another.
pub struct Import<'a> {
    pub name: &'a [u8],
    /// Where the image keeps its address.
    slot: usize,
}

impl Import<'_> {
    /// Where its uses go now. That is the loader, for a function that is bound lazily and has not been called.
    pub fn target(&self) -> usize {
        // SAFETY: the slot is an aligned word of an image that is pinned while this lives.
        unsafe { AtomicUsize::from_ptr(self.slot as *mut usize) }.load(Relaxed)
    }
}

/// Lists the images. They are only copied here, since the loader holds a lock during the walk.
pub fn loaded() -> Vec<Image> {
    unsafe extern "C" fn add(
        info: *mut libc::dl_phdr_info,
        _size: usize,
        images: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a mapped image, and `images` is the vector below.
        unsafe {
            let info = &*info;
            let segments = slice::from_raw_parts(info.dlpi_phdr.cast(), info.dlpi_phnum.into());
            (*images.cast::<Vec<Image>>()).push(Image {
                path: CStr::from_ptr(info.dlpi_name).to_owned(),
                base: info.dlpi_addr as usize,
                segments: segments.to_vec(),
            });
        }
        0
    }
    let mut images: Vec<Image> = Vec::new();
    // SAFETY: `add` expects this vector, and is called only during this call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut images).cast()) };
    images
}

/// Returns how many images the process has ever loaded.
pub fn load_count() -> u64 {
    unsafe extern "C" fn read(
        info: *mut libc::dl_phdr_info,
        _: usize,
        count: *mut c_void,
    ) -> c_int {
        const STOP: c_int = 1;
        // SAFETY: the loader passes a valid entry, and `count` is the number below.
        unsafe { *count.cast::<u64>() = (*info).dlpi_adds };
        STOP
    }
    let mut count = 0u64;
    // SAFETY: `read` expects this number, and is called only during this call.
    unsafe { libc::dl_iterate_phdr(Some(read), (&raw mut count).cast()) };
    count
}

impl Image {
    /// Returns the addresses of the segments that have this type and at least these flags.
    fn ranges(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> {
        let segments = self.segments.iter().filter(move |segment| {
            segment.p_type(NativeEndian) == kind && segment.p_flags(NativeEndian) & flags == flags
        });
        segments.map(|segment| {
            let start = self
                .base
                .wrapping_add(segment.p_vaddr(NativeEndian) as usize);
            start..start + segment.p_memsz(NativeEndian) as usize
        })
    }

    /// It is empty for the program itself.
    pub fn path(&self) -> std::borrow::Cow<'_, str> {
        self.path.to_string_lossy()
    }

    pub fn file_name(&self) -> &[u8] {
        let last_part = self.path.to_bytes().rsplit(|&byte| byte == b'/').next();
        last_part.unwrap_or_default()
    }

    pub fn has_file_name(&self, name: &str) -> bool {
        self.file_name() == name.as_bytes()
    }

    pub fn contains(&self, address: usize) -> bool {
        let mut mapped = self.ranges(elf::PT_LOAD, 0);
        mapped.any(|range| range.contains(&address))
    }

    /// Returns the protection that the loader gave the page of a mapped address.
    fn protection_at(&self, address: usize, page_bytes: usize) -> c_int {
        let has_flag = |flag| {
            let mut segments = self.ranges(elf::PT_LOAD, flag);
            segments.any(|range| range.contains(&address))
        };
        // After relocating, the loader makes the RELRO segment read-only. It rounds both ends down.
        let page_of = |address: usize| address & !(page_bytes - 1);
        let mut relro = self.ranges(elf::PT_GNU_RELRO, 0);
        let is_relro =
            relro.any(|range| (page_of(range.start)..page_of(range.end)).contains(&address));

        let mut protection = libc::PROT_READ;
        if has_flag(elf::PF_W) && !is_relro {
            protection |= libc::PROT_WRITE;
        }
        if has_flag(elf::PF_X) {
            protection |= libc::PROT_EXEC;
        }
        protection
    }

    /// Opens the image, which waits for a load in progress on another thread. Returns `None` if it
    /// has been unloaded since it was listed.
    pub fn pin(self) -> Option<PinnedImage> {
        let path = if self.path.is_empty() {
            ptr::null()
        } else {
            self.path.as_ptr()
        };
        // SAFETY: the path is null or a C string, and `RTLD_NOLOAD` runs no initialiser.
        let handle = unsafe { libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if handle.is_null() {
            return None;
        }
        let pinned = PinnedImage {
            image: self,
            handle,
        };
        // It may have been unloaded, and loaded again at another address.
        if pinned.current_base()? != pinned.image.base {
            return None;
        }
        Some(pinned)
    }
}

impl PinnedImage {
    pub fn handle(&self) -> *mut c_void {
        self.handle
    }

    fn current_base(&self) -> Option<usize> {
        let mut link_map: *const usize = ptr::null();
        // SAFETY: the handle is open, and the first member of its `link_map` is the base address.
        unsafe {
            let request = libc::RTLD_DI_LINKMAP;
            let status = libc::dlinfo(self.handle, request, (&raw mut link_map).cast());
            if status == 0 { Some(*link_map) } else { None }
        }
    }

    /// # Safety
    /// `bytes` bytes from `address` are mapped as part of this image, and nothing changes them.
    unsafe fn table<T: Pod>(&self, address: usize, bytes: usize) -> &[T] {
        // SAFETY: the caller promises that, and the image stays mapped while `self` lives.
        let bytes = unsafe { slice::from_raw_parts(address as *const u8, bytes) };
        let table = object::slice_from_bytes(bytes, bytes.len() / size_of::<T>());
        table.map_or(&[], |(items, _rest)| items)
    }

    /// Returns the value of an entry of the dynamic segment.
    fn dynamic_value(&self, tag: i64) -> Option<usize> {
        let segment = self.image.ranges(elf::PT_DYNAMIC, 0).next()?;
        // SAFETY: the segment is mapped, and the loader has finished with it.
        let entries: &[Dyn64<NativeEndian>] = unsafe { self.table(segment.start, segment.len()) };
        let entry = entries
            .iter()
            .take_while(|entry| entry.d_tag(NativeEndian) != elf::DT_NULL)
            .find(|entry| entry.d_tag(NativeEndian) == tag)?;
        Some(entry.d_val(NativeEndian) as usize)
    }

    fn dynamic_address(&self, tag: i64) -> Option<usize> {
        let value = self.dynamic_value(tag)?;
        // The loader adds the base to these entries in most images, but not in read-only ones.
        let candidates = [value, self.image.base.wrapping_add(value)];
        candidates
            .into_iter()
            .find(|&address| self.image.contains(address))
    }

    /// Returns the table that two entries of the dynamic segment describe. It may be empty.
    fn dynamic_table<T: Pod>(&self, address_tag: i64, size_tag: i64) -> &[T] {
        match (
            self.dynamic_address(address_tag),
            self.dynamic_value(size_tag),
        ) {
            // SAFETY: the loader has used the same table, and nothing writes to it.
            (Some(address), Some(bytes)) => unsafe { self.table(address, bytes) },
            _ => &[],
        }
    }

    fn slot_relocations(&self) -> impl Iterator<Item = &Relocation> {
        let for_plt: &[Relocation] = self.dynamic_table(elf::DT_JMPREL, elf::DT_PLTRELSZ);
        let others: &[Relocation] = self.dynamic_table(elf::DT_RELA, elf::DT_RELASZ);
        // Relative relocations come first and name no symbol. A large library has very many.
        let relative_count = self.dynamic_value(elf::DT_RELACOUNT).unwrap_or(0);
        let others = others.get(relative_count..).unwrap_or_default();
        for_plt
            .iter()
            .chain(others)
            .filter(|relocation| SLOT_RELOCATIONS.contains(&relocation.r_type(NativeEndian, false)))
    }

    pub fn is_code(&self, address: usize) -> bool {
        let mut code = self.image.ranges(elf::PT_LOAD, elf::PF_X);
        code.any(|range| range.contains(&address))
    }

    /// Returns the rest of the writable segment that holds an aligned address.
    pub fn writable_from(&self, address: usize) -> Option<Range<usize>> {
        let mut writable = self.image.ranges(elf::PT_LOAD, elf::PF_W);
        let segment = writable.find(|range| range.contains(&address))?;
        let is_aligned = address.is_multiple_of(align_of::<usize>());
        is_aligned.then_some(address..segment.end)
    }

    /// Calls `visit` with every place that may have been initialised with an address in the image.
    ///
    /// Relocations list those places. Going by them spares reading the hundreds of megabytes of GPU
    /// code that some libraries keep among their data.
    pub fn visit_pointers(&self, mut visit: impl FnMut(usize)) {
        const DT_RELR: i64 = 36;
        let base = self.image.base;
        let lists_them_all = base != 0 && self.dynamic_value(DT_RELR).is_none();
        if lists_them_all {
            let relocations: &[Relocation] = self.dynamic_table(elf::DT_RELA, elf::DT_RELASZ);
            for relocation in relocations {
                visit(base.wrapping_add(relocation.r_offset.get(NativeEndian) as usize));
            }
            return;
        }
        for segment in &self.image.segments {
            let is_writable = segment.p_flags(NativeEndian) & elf::PF_W != 0;
            if segment.p_type(NativeEndian) == elf::PT_LOAD && is_writable {
                let start = base.wrapping_add(segment.p_vaddr(NativeEndian) as usize);
                let end = start + segment.p_filesz(NativeEndian) as usize;
                let word = size_of::<usize>();
                for place in (start.next_multiple_of(word)..end).step_by(word) {
                    visit(place);
                }
            }
        }
    }

    fn symbol_names(&self) -> StringTable<'_> {
        let names: &[u8] = self.dynamic_table(elf::DT_STRTAB, elf::DT_STRSZ);
        StringTable::new(names, 0, names.len() as u64)
    }

    pub fn imports(&self) -> Vec<Import<'_>> {
        let Some(symbols) = self.dynamic_address(elf::DT_SYMTAB) else {
            return Vec::new();
        };
        // The dynamic segment doesn't give this table's length.
        let symbols = symbols as *const Symbol;
        let names = self.symbol_names();

        let mut imports = Vec::new();
        for relocation in self.slot_relocations() {
            let index = relocation.r_sym(NativeEndian, false) as usize;
            // SAFETY: a relocation names a symbol of the image's own table.
            let symbol = unsafe { &*symbols.add(index) };
            if symbol.is_undefined(NativeEndian)
                && let Ok(name) = symbol.name(NativeEndian, names)
            {
                let offset = relocation.r_offset.get(NativeEndian) as usize;
                let slot = self.image.base.wrapping_add(offset);
                imports.push(Import { name, slot });
            }
        }
        imports
    }

    /// Makes the image's uses of an import go to `target`.
    ///
    /// # Safety
    /// `import` is one of this image's, and `target` can stand in for it.
    pub unsafe fn redirect(&self, import: &Import, target: usize) {
        let mut writable = self.image.ranges(elf::PT_LOAD, elf::PF_W);
        if writable.any(|range| range.contains(&import.slot)) {
            // SAFETY: the slot is aligned, and the caller vouches for its new value.
            unsafe { self.overwrite(import.slot, target) };
        }
    }

    /// Returns the symbols. The dynamic segment doesn't give their number, but the hash table does.
    fn symbols(&self) -> Option<&[Symbol]> {
        let hashes = self.dynamic_address(elf::DT_GNU_HASH)?;
        let mut mapped = self.image.ranges(elf::PT_LOAD, 0);
        let segment = mapped.find(|range| range.contains(&hashes))?;
        // SAFETY: the rest of the table's segment is mapped, and only the table is read of it.
        let hashes: &[u8] = unsafe { self.table(hashes, segment.end - hashes) };
        let hashes =
            GnuHashTable::<FileHeader64<NativeEndian>>::parse(NativeEndian, hashes).ok()?;
        let count = hashes.symbol_table_length(NativeEndian)? as usize;
        let start = self.dynamic_address(elf::DT_SYMTAB)?;
        // SAFETY: the loader uses the same table.
        Some(unsafe { self.table(start, count * size_of::<Symbol>()) })
    }

    /// Makes later lookups of a function that this image defines at `function` give `target`.
    /// Returns whether they will.
    ///
    /// # Safety
    /// `target` can stand in for the function.
    pub unsafe fn redirect_export(&self, name: &CStr, function: usize, target: usize) -> bool {
        let base = self.image.base;
        let names = self.symbol_names();
        let mut values = Vec::new();
        // A name may have a symbol for each of several versions.
        for symbol in self.symbols().unwrap_or_default() {
            let address = base.wrapping_add(symbol.st_value(NativeEndian) as usize);
            if address == function && symbol.name(NativeEndian, names) == Ok(name.to_bytes()) {
                values.push((&raw const symbol.st_value).addr());
            }
        }
        let mut all_written = !values.is_empty();
        for value in values {
            // SAFETY: the value is aligned. The loader adds the base to it, which gives `target`.
            all_written &= unsafe { self.overwrite(value, target.wrapping_sub(base)) };
        }
        all_written
    }

    /// Changes a word of the image, even in a read-only page. Returns whether the system let it.
    ///
    /// # Safety
    /// `address` is aligned and inside the image, which works with `value` there.
    unsafe fn overwrite(&self, address: usize, value: usize) -> bool {
        // SAFETY: the call has no preconditions.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page = (address & !(page_bytes - 1)) as *mut c_void;
        let protection = self.image.protection_at(address, page_bytes);
        let is_read_only = protection & libc::PROT_WRITE == 0;
        // SAFETY: the page is mapped, never loses a permission, and gets back the protection that
        // the loader gave it. The store is atomic, since other threads may be using the word.
        unsafe {
            if is_read_only {
                let status = libc::mprotect(page, page_bytes, protection | libc::PROT_WRITE);
                if status != 0 {
                    return false;
                }
            }
            AtomicUsize::from_ptr(address as *mut usize).store(value, Release);
            if is_read_only {
                libc::mprotect(page, page_bytes, protection);
            }
        }
        true
    }
}

impl Drop for PinnedImage {
    fn drop(&mut self) {
        // SAFETY: `pin` opened the handle, and nothing borrowed from the image outlives `self`.
        unsafe { libc::dlclose(self.handle) };
    }
}
