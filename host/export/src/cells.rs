//! The values of one column, held until their row group is written.

use std::iter::repeat_n;
use std::mem;

/// Every value is held as 64 bits. A text is its number in [`Texts`](crate::texts::Texts).
#[derive(Default)]
pub struct Cells {
    /// Most columns have one value in every row, and then this is all that is held.
    run: Run,
    /// Empty while `run` has rows.
    levelled: Levelled,
}

/// Neighbouring rows with one value. `None` is a null or an empty list.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Run {
    value: Option<u64>,
    rows: usize,
}

/// Parquet stores only the values that are there, and says with two lists of levels where they go.
#[derive(Default)]
pub struct Levelled {
    pub values: Vec<i64>,
    /// 1 for a value, and 0 for a null or an empty list.
    pub definitions: Vec<i16>,
    /// 0 where a row begins, and 1 where its list goes on. Zeros at the end may be missing.
    pub repetitions: Vec<i16>,
}

impl Cells {
    /// Adds `rows` rows that all have `value`.
    #[inline]
    pub fn push_run(&mut self, value: Option<u64>, rows: usize) {
        let is_uniform = self.levelled.definitions.is_empty();
        if is_uniform && (self.run.rows == 0 || self.run.value == value) {
            self.run.value = value;
            self.run.rows += rows;
        } else {
            self.unfolded().push_run(Run { value, rows });
        }
    }

    /// Adds a row for each value.
    pub fn extend(&mut self, values: impl ExactSizeIterator<Item = u64>) {
        let levelled = self.unfolded();
        levelled.definitions.extend(repeat_n(1, values.len()));
        levelled.values.extend(values.map(u64::cast_signed));
    }

    /// Adds `rows` rows that all have `list`.
    pub fn push_lists(&mut self, list: &[u64], rows: usize) {
        if list.len() <= 1 {
            return self.push_run(list.first().copied(), rows);
        }
        let levelled = self.unfolded();
        let first_level = levelled.definitions.len();
        let levels = first_level + rows * list.len();
        levelled.definitions.resize(levels, 1);
        levelled.repetitions.resize(first_level, 0);
        levelled.repetitions.resize(levels, 1);
        for row in 0..rows {
            levelled.repetitions[first_level + row * list.len()] = 0;
            let values = list.iter().map(|value| value.cast_signed());
            levelled.values.extend(values);
        }
    }

    /// About how much memory it takes to write.
    pub fn held_bytes(&self) -> usize {
        size_of_val(&self.levelled.values[..])
            + size_of_val(&self.levelled.definitions[..])
            + size_of_val(&self.levelled.repetitions[..])
    }

    /// All of its rows, if they have one value.
    pub fn as_run(&self) -> Option<Run> {
        self.levelled.definitions.is_empty().then_some(self.run)
    }

    pub fn into_levelled(mut self) -> Levelled {
        mem::take(self.unfolded())
    }

    #[inline]
    fn unfolded(&mut self) -> &mut Levelled {
        if self.run.rows > 0 {
            self.levelled.push_run(mem::take(&mut self.run));
        }
        &mut self.levelled
    }
}

impl Levelled {
    #[inline]
    fn push_run(&mut self, Run { value, rows }: Run) {
        let definition = i16::from(value.is_some());
        // Neighbouring kernels seldom have the same name, and a push is much quicker than a fill.
        if let (Some(value), 1) = (value, rows) {
            self.definitions.push(definition);
            self.values.push(value.cast_signed());
            return;
        }
        self.definitions.extend(repeat_n(definition, rows));
        if let Some(value) = value {
            self.values.extend(repeat_n(value.cast_signed(), rows));
        }
    }
}

/// Each gives the value of every row.
#[cfg(any(test, feature = "arrow"))]
impl Levelled {
    pub fn with_nulls(&self) -> impl Iterator<Item = Option<i64>> {
        let mut values = self.values.iter().copied();
        let definitions = self.definitions.iter();
        definitions.map(move |&definition| if definition == 1 { values.next() } else { None })
    }

    #[cfg(feature = "arrow")]
    pub fn lists(&self) -> Vec<Vec<i64>> {
        let mut lists: Vec<Vec<i64>> = Vec::new();
        for (level, value) in self.with_nulls().enumerate() {
            match lists.last_mut() {
                Some(list) if self.repetitions.get(level) == Some(&1) => list.extend(value),
                _ => lists.push(Vec::from_iter(value)),
            }
        }
        lists
    }
}
