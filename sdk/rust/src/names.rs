//! Grouping by name, without reading the text of each row, in bounded memory.

use std::collections::HashMap;
use std::rc::Rc;

use crate::{Text, TextCache};

/// Stands for every name that came after the limit was reached.
pub const OTHER_NAMES: &str = "(other names)";

const MAX_NAMES: usize = 8192;
const MAX_BYTES: usize = 32 << 20;

/// Numbers distinct names from 0. Past 8,192 names or 32 MiB of text, the rest share [`OTHER_NAMES`].
#[derive(Clone, Debug, Default)]
pub struct Names {
    by_id: TextCache<u32>,
    by_text: HashMap<Rc<str>, u32>,
    /// Texts by number.
    texts: Vec<Rc<str>>,
    bytes: usize,
}

impl Names {
    /// The number of a name from a batch. A new name gets the next number.
    #[inline]
    pub fn number(&mut self, name: Text) -> usize {
        match self.by_id.get(name) {
            Some(&number) => number as usize,
            None => self.learn(name),
        }
    }

    #[cold]
    fn learn(&mut self, name: Text) -> usize {
        let number = self.number_of(&name);
        self.by_id.insert(name, number as u32);
        number
    }

    /// The number of a name that does not come from a batch.
    pub fn number_of(&mut self, name: &str) -> usize {
        if let Some(&number) = self.by_text.get(name) {
            return number as usize;
        }
        let is_full = self.texts.len() >= MAX_NAMES || self.bytes + name.len() > MAX_BYTES;
        if is_full && name != OTHER_NAMES {
            return self.number_of(OTHER_NAMES);
        }

        let number = self.texts.len();
        let text: Rc<str> = name.into();
        self.bytes += text.len();
        self.by_text.insert(text.clone(), number as u32);
        self.texts.push(text);
        number
    }

    /// The name that has this number. Panics on a number that was never given out.
    pub fn text(&self, number: usize) -> &str {
        &self.texts[number]
    }
}

/// A value for each distinct name, within the limits of [`Names`].
#[derive(Clone, Debug, Default)]
pub struct ByName<T> {
    names: Names,
    values: Vec<T>,
}

impl<T: Default> ByName<T> {
    /// The value for a name from a batch. A new name starts with the default value.
    #[inline]
    pub fn entry(&mut self, name: Text) -> &mut T {
        let number = self.names.number(name);
        self.value_at(number)
    }

    /// The value for a name that does not come from a batch.
    pub fn entry_of(&mut self, name: &str) -> &mut T {
        let number = self.names.number_of(name);
        self.value_at(number)
    }

    #[inline]
    fn value_at(&mut self, number: usize) -> &mut T {
        if number == self.values.len() {
            self.values.push(T::default());
        }
        &mut self.values[number]
    }

    /// Names and values, in the order in which they were first seen.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.names.texts.iter().map(Rc::as_ref).zip(&self.values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_past_the_limit_are_folded_and_counted() {
        let mut counts = ByName::<usize>::default();
        for number in (0..MAX_NAMES + 100).chain([0]) {
            *counts.entry_of(&number.to_string()) += 1;
        }
        assert_eq!(counts.iter().next(), Some(("0", &2)));
        assert_eq!(counts.iter().last(), Some((OTHER_NAMES, &100)));
    }
}
