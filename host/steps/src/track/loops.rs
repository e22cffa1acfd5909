//! The loops that a process has shown so far, and which of them is the main one.

use crate::op::Op;
use crate::pattern::Pattern;
use crate::search::{self, Found};

/// A process that goes from loop to loop for days has only its heaviest ones remembered.
const MAX_LOOPS: usize = 16;

pub(super) struct Loop {
    pub number: u32,
    pub pattern: Pattern,
    pub turn_weight: u64,
    /// How many of its turns have become stretches.
    pub turns: u64,
    /// How many more are among the ops that are being divided.
    pub turns_in_view: u64,
    /// How often the marker of the loop around it has come.
    outer_marks: u64,
}

impl Loop {
    pub fn weight(&self) -> u64 {
        self.turn_weight
            .saturating_mul(self.turns + self.turns_in_view)
    }

    fn claim(&self) -> u64 {
        search::claim(
            self.weight(),
            self.turns + self.turns_in_view,
            self.pattern.favour,
        )
    }

    /// Looks through ops that are in none of its turns.
    pub fn pass(&mut self, ops: &[Op]) {
        if let Some(outer) = self.pattern.outer {
            let marks = ops.iter().filter(|op| self.pattern.marks(outer.marker, op));
            self.outer_marks += marks.count() as u64;
        }
    }

    /// Counts a turn, and gives the number of the outer turn that it is in.
    pub fn take_turn(&mut self, own: &[Op], attached: &[Op]) -> Option<u64> {
        self.turns += 1;
        let outer = self.pattern.outer?;
        let marks_before = self.outer_marks;
        self.pass(own);
        let number = if outer.leads {
            self.outer_marks.saturating_sub(1)
        } else {
            marks_before
        };
        self.pass(attached);
        Some(number)
    }
}

#[derive(Default)]
pub(super) struct Loops {
    /// The main loop first.
    pub known: Vec<Loop>,
    found: u32,
}

impl Loops {
    pub fn main(&self) -> Option<&Loop> {
        self.known.first()
    }

    /// Returns the new loop's place.
    pub fn add(&mut self, found: Found) -> usize {
        self.known.push(Loop {
            number: self.found,
            turn_weight: found.weight / found.turns as u64,
            pattern: found.pattern,
            turns: 0,
            turns_in_view: 0,
            outer_marks: 0,
        });
        self.found += 1;
        self.known.len() - 1
    }

    /// Makes what a search has found the main loop. Returns whether that is a new loop.
    pub fn replace_main(&mut self, found: Found) -> bool {
        if let Some(main) = self.known.first_mut()
            && main.pattern.length == found.pattern.length
        {
            main.pattern = found.pattern;
            return false;
        }
        let place = self.add(found);
        if place > 0 {
            // The old one's anchor may come in the new one's turns, so it must not be looked for.
            self.known.swap_remove(0);
        }
        true
    }

    /// The place of the loop that is now the main one. Another must be twice as heavy to take over,
    /// so that two of like weight don't keep trading places.
    pub fn strongest(&self) -> usize {
        let needed = self.main().map_or(0, |main| main.claim().saturating_mul(2));
        let rivals = (1..self.known.len()).filter(|&place| self.known[place].claim() > needed);
        rivals
            .max_by_key(|&place| self.known[place].claim())
            .unwrap_or(0)
    }

    /// Puts the loop at `main` first, once nothing refers to places any more.
    pub fn tidy(&mut self, main: usize) {
        self.known.swap(0, main);
        for known in &mut self.known {
            known.turns_in_view = 0;
        }
        self.known[1..].sort_by_key(|known| std::cmp::Reverse(known.weight()));
        self.known.truncate(MAX_LOOPS);
    }
}
