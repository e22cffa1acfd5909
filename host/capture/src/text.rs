//! Text that outlives a batch, and finds its string id without hashing.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use cpp_demangle::Symbol;
use cuhost_events::{LOCAL_STRING, StringId};

use crate::output::Output;

const EVERY_BATCH: u64 = u64::MAX;

pub type Texts = cuhost_wire::Texts<Text>;

#[derive(Clone, Debug)]
pub struct Text(Rc<Shared>);

impl PartialEq for Text {
    #[inline]
    fn eq(&self, other: &Text) -> bool {
        Rc::ptr_eq(&self.0, &other.0) || self.as_str() == other.as_str()
    }
}

impl Eq for Text {}

impl Hash for Text {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

#[derive(Debug)]
struct Shared {
    text: Box<str>,
    /// The bytes as they came, where they are not UTF-8.
    raw: Option<Box<[u8]>>,
    /// The id, and the batch in which it holds.
    id: Cell<(StringId, u64)>,
    demangled: OnceCell<Option<Text>>,
}

impl Text {
    pub fn new(bytes: impl AsRef<[u8]>) -> Text {
        let text = String::from_utf8_lossy(bytes.as_ref());
        let raw = matches!(text, Cow::Owned(_)).then(|| bytes.as_ref().into());
        Text(Rc::new(Shared {
            text: text.into(),
            raw,
            id: Cell::new((0, 0)),
            demangled: OnceCell::new(),
        }))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.raw.as_deref().unwrap_or(self.0.text.as_bytes())
    }

    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    #[inline]
    pub fn id(&self, out: &mut Output) -> StringId {
        match self.0.id.get() {
            (id, batch) if batch == EVERY_BATCH || batch == out.batch_number() => id,
            _ => self.intern(out),
        }
    }

    #[cold]
    fn intern(&self, out: &mut Output) -> StringId {
        let id = out.intern(self.as_str());
        self.0.id.set((
            id,
            if id & LOCAL_STRING == 0 {
                EVERY_BATCH
            } else {
                out.batch_number()
            },
        ));
        id
    }

    /// The C++ name that this symbol stands for; itself where it is a C name or broken.
    #[inline]
    pub fn demangled(&self) -> &Text {
        self.0
            .demangled
            .get_or_init(|| demangle(self.as_str()).map(Text::new))
            .as_ref()
            .unwrap_or(self)
    }
}

fn demangle(symbol: &str) -> Option<String> {
    // Without the prefix, a C name such as `f` would read as the type `float`.
    symbol
        .starts_with("_Z")
        .then(|| Symbol::new(symbol).ok()?.demangle().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_cpp_symbols_are_demangled() {
        let names = ["_Z4tickv", "f", "_Z4ti", "_Z4axpyIfEvPT_"]
            .map(|name| Text::new(name).demangled().as_str().to_owned());
        assert_eq!(names, ["tick()", "f", "_Z4ti", "void axpy<float>(float*)"]);
    }
}
