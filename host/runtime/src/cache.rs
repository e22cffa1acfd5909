//! Compiled plugins on disk. An entry is machine code, so only the user's own, checksummed ones are loaded.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use wasmtime::Engine;
use wasmtime::component::Component;

/// Past this size, the entries used longest ago are removed.
const MAX_BYTES: u64 = 1 << 30;

pub(crate) struct Cache {
    folder: PathBuf,
}

/// The place for one plugin, compiled by one engine.
pub(crate) struct Entry<'a> {
    cache: &'a Cache,
    key: blake3::Hash,
}

impl Cache {
    pub fn open(folder: PathBuf) -> io::Result<Cache> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&folder)?;
        check_private(&fs::metadata(&folder)?)?;
        Ok(Cache { folder })
    }

    pub fn entry(&self, engine: &Engine, wasm: &[u8]) -> Entry<'_> {
        let mut settings = DefaultHasher::new();
        (
            engine.precompile_compatibility_hash(),
            env!("CARGO_PKG_VERSION"),
        )
            .hash(&mut settings);
        Entry {
            cache: self,
            key: blake3::Hasher::new()
                .update(&settings.finish().to_le_bytes())
                .update(wasm)
                .finalize(),
        }
    }

    fn trim(&self) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut entries: Vec<_> = fs::read_dir(&self.folder)?
            .flatten()
            .filter_map(describe)
            .collect();
        entries.sort();
        let mut total = 0;
        for (_, bytes, path) in entries.into_iter().rev() {
            total += bytes;
            if total > MAX_BYTES {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

impl Entry<'_> {
    fn path(&self) -> PathBuf {
        self.cache.folder.join(self.key.to_hex().as_str())
    }

    fn checksum(&self, code: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(self.key.as_bytes(), code)
    }

    /// `None` where the entry is missing or damaged.
    pub fn load(&self, engine: &Engine) -> Option<Component> {
        let bytes = read_private(&self.path()).ok()?;
        let (code, checksum) = bytes.split_last_chunk::<{ blake3::OUT_LEN }>()?;
        if self.checksum(code) != *checksum {
            return None;
        }
        // SAFETY: only this user can write the file, and its checksum shows that it is what `store` wrote.
        unsafe { Component::deserialize(engine, code) }.ok()
    }

    pub fn store(&self, code: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.cache.folder)?;
        file.write_all(code)?;
        file.write_all(self.checksum(code).as_bytes())?;
        file.persist(self.path())?;
        self.cache.trim()
    }
}

/// Reads a file that is the user's alone, and marks it as just used.
fn read_private(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    check_private(&file.metadata()?)?;
    let _ = file.set_modified(SystemTime::now());
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut file, &mut bytes)?;
    Ok(bytes)
}

#[cfg(unix)]
fn check_private(metadata: &fs::Metadata) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;
    if metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0 {
        return Ok(());
    }
    Err(io::Error::other("another user owns it or can write to it"))
}

/// Windows keeps a user's cache folder private.
#[cfg(not(unix))]
fn check_private(_: &fs::Metadata) -> io::Result<()> {
    Ok(())
}
