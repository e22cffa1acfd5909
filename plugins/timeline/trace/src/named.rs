//! All that a packet says of an instant, or of a slice's begin, apart from its time and its arrow.

use std::borrow::Cow;
use std::rc::Rc;

use crate::Detail;
use crate::form::{Blanks, varint_bytes};
use crate::labels::EventLabel;

pub struct Named<'a> {
    pub event_type: u32,
    pub lane: u64,
    /// An arrow begins at a launch, and ends at any other event.
    pub is_launch: bool,
    pub name: &'a Rc<str>,
    pub range: Option<&'a Rc<str>>,
    pub line: Option<&'a Rc<str>>,
    pub detail: Detail,
    pub labels: &'a [EventLabel],
    /// That of a slice which is shown as an instant.
    pub duration_ns: Option<u64>,
}

/// A name and value that Perfetto shows with an event.
pub enum Argument<'a> {
    Text(&'a str, Cow<'a, str>),
    Number(&'a str, u64),
}

/// Events with one likeness have the same packet but for its blanks, if both are launches or neither is.
///
/// Texts are told apart by their addresses, which spares reading them. So whoever keeps a likeness must have the
/// [`KeptTexts`] too, or another text could come to have the same address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Likeness {
    event_type: u32,
    lane: u64,
    /// Each is 0 where there is no text.
    name: usize,
    line: usize,
    /// That of its range's blank, or 0. Otherwise one form would be made again and again, for numbers of two lengths.
    range_length: usize,
    detail: Detail,
}

pub type KeptTexts = [Option<Rc<str>>; 2];

impl Named<'_> {
    /// Gives `None` for an event that has more to it than a likeness holds.
    #[inline(always)]
    pub fn likeness(&self, blanks: Blanks) -> Option<Likeness> {
        if self.duration_ns.is_some() || !self.labels.is_empty() {
            return None;
        }
        let address = |text: Option<&Rc<str>>| text.map_or(0, |text| text.as_ptr().addr());
        Some(Likeness {
            event_type: self.event_type,
            lane: self.lane,
            name: address(Some(self.name)),
            line: address(self.line),
            range_length: blanks.range.map_or(0, varint_bytes),
            detail: self.detail,
        })
    }

    /// A text that nobody else holds was made for this event alone. Keeping those would take unbounded memory.
    pub fn may_come_again(&self) -> bool {
        let mut texts = [Some(self.name), self.line].into_iter().flatten();
        texts.all(|text| Rc::strong_count(text) > 1)
    }

    pub fn kept_texts(&self) -> KeptTexts {
        [Some(self.name), self.line].map(Option::<&Rc<str>>::cloned)
    }

    /// The range is not among them, since it is a blank.
    pub fn arguments(&self) -> Vec<Argument<'_>> {
        let size = |[x, y, z]: [u32; 3]| Cow::from(format!("{x}x{y}x{z}"));
        let mut arguments = Vec::new();
        if let Some(line) = self.line {
            arguments.push(Argument::Text("line", Cow::Borrowed(line)));
        }
        match self.detail {
            Detail::None => {}
            Detail::Kernel { grid, block } => {
                arguments.push(Argument::Text("grid", size(grid)));
                arguments.push(Argument::Text("block", size(block)));
            }
            Detail::Bytes(bytes) => arguments.push(Argument::Number("bytes", bytes)),
            Detail::Error(code) => arguments.push(Argument::Number("error", code.into())),
        }
        for label in self.labels {
            arguments.push(Argument::Text(&label.name, Cow::Borrowed(&label.text)));
        }
        if let Some(duration_ns) = self.duration_ns {
            arguments.push(Argument::Number("duration_ns", duration_ns));
        }
        arguments
    }
}
