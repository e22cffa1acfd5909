//! Remembers the operator of each launch by its key, and decides when operators must be observed.
//!
//! Observation begins with any launch whose operator is not known, and ends once the program has gone
//! round its loop with nothing new. A key whose description keeps changing is never trusted again. So that a
//! program whose shapes always change is not always slowed, observing draws on a budget.

use std::sync::Arc;
use std::time::Instant;

use cuhost_wire::{SentText, TextId, Writer};
use rustc_hash::FxHashMap;

use crate::loop_map::LoopMap;

/// Observing an operator costs about a microsecond. So this is 50 ms at once, and 2% over a long run.
const BUDGET_OPERATORS: f64 = 50_000.0;
const OPERATORS_A_SECOND: f64 = 20_000.0;

/// A compiler runs thousands of operators between two launches. Those slow no step.
const MOST_CHARGED_FOR_A_LAUNCH: u32 = 64;

/// A shorter repetition is more likely a detail of a step than a step.
const FEWEST_QUIET_LAUNCHES: u64 = 256;

/// While the budget is spent, the clock is read once in this many unknown launches.
const MISSES_BETWEEN_CHECKS: u32 = 16;

/// Past either limit, all is forgotten and learnt again.
const MAX_KEYS: usize = 1 << 18;
const MAX_TEXT_BYTES: usize = 16 << 20;

/// The number of a text that the recall holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Description(u32);

/// What was seen of a launch's operator.
#[derive(Clone, Copy)]
pub struct Observation<'t> {
    /// Empty for a launch outside any operator.
    pub description: &'t [u8],
    /// How much of it is about the operator itself. The rest names its callers.
    pub own_bytes: usize,
    /// The operator's name as a JSON string, or empty.
    pub name: &'t [u8],
    pub begins_call: bool,
    /// How many operators have run since the last launch.
    pub operators: u32,
}

pub struct Sighting<'t> {
    pub key: u64,
    pub kernel: u64,
    pub is_captured: bool,
    pub observation: Option<Observation<'t>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Known {
    pub description: Description,
    pub begins_call: bool,
    pub is_observed: bool,
}

/// What is remembered of a key or of a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Memory {
    #[default]
    Unobserved,
    NoOperator,
    Operator {
        description: Description,
        begins_call: bool,
    },
    Varies,
}

impl Memory {
    /// Where observation begins inside an operator, that one is not seen. So "none" gives way.
    fn merged(self, observed: Memory) -> Memory {
        match (self, observed) {
            (Memory::Unobserved | Memory::NoOperator, _) => observed,
            (_, Memory::NoOperator) => self,
            _ if self == observed => self,
            _ => Memory::Varies,
        }
    }

    fn known(self, is_observed: bool) -> Option<Known> {
        let Memory::Operator {
            description,
            begins_call,
        } = self
        else {
            return None;
        };
        Some(Known {
            description,
            begins_call,
            is_observed,
        })
    }
}

#[derive(Default)]
struct Place {
    memory: Memory,
    /// Whether its operator has been observed more than once.
    is_past_the_first: bool,
    /// The number of the launch that last had this key.
    last_seen: u64,
}

pub struct Recall {
    places: LoopMap<Place>,
    /// The operator's name for each kernel. It stands in where a launch's arguments are not known.
    names: FxHashMap<u64, Memory>,
    texts: Vec<Arc<[u8]>>,
    /// For each text, as it was last sent.
    sent_texts: Vec<SentText>,
    text_numbers: FxHashMap<Arc<[u8]>, Description>,
    text_bytes: usize,
    is_observing: bool,
    launches: u64,
    last_novelty: u64,
    /// How many launches with nothing new must pass before observation ends.
    quiet_needed: u64,
    budget: f64,
    refilled: Instant,
    misses_until_check: u32,
}

impl Recall {
    pub fn new(now: Instant) -> Recall {
        Recall {
            places: LoopMap::default(),
            names: FxHashMap::default(),
            texts: Vec::new(),
            sent_texts: Vec::new(),
            text_numbers: FxHashMap::default(),
            text_bytes: 0,
            is_observing: false,
            launches: 0,
            last_novelty: 0,
            quiet_needed: FEWEST_QUIET_LAUNCHES,
            budget: BUDGET_OPERATORS,
            refilled: now,
            misses_until_check: 0,
        }
    }

    pub fn is_observing(&self) -> bool {
        self.is_observing
    }

    /// Gives `None` if there was no room for the text.
    #[inline]
    pub fn text_id(&mut self, description: Description, writer: &mut Writer) -> Option<TextId> {
        let number = description.0 as usize;
        let sent = &mut self.sent_texts[number];
        // The text itself has left the caches, so it is looked at only if it must be sent.
        let known = writer.id_of(*sent);
        known.or_else(|| writer.kept_text(sent, &self.texts[number]))
    }

    /// Observes, whatever is left of the budget.
    pub fn insist(&mut self) {
        self.is_observing = true;
        self.last_novelty = self.launches;
    }

    /// Stops observing a process that runs operators but launches nothing.
    pub fn give_up(&mut self) {
        self.is_observing = false;
    }

    /// Notes the beginning of a pass, so that a new one is observed from its first operator.
    pub fn enter(&mut self, key: u64, now: impl FnOnce() -> Instant) {
        let may_use_a_gpu = self.launches > 0;
        if may_use_a_gpu && !self.places.contains(key) {
            self.forget_if_full();
            self.places.visit(key);
            self.want_observation(now);
        }
    }

    /// Returns the operator of a launch.
    #[inline]
    pub fn see(&mut self, launch: &Sighting, now: impl FnOnce() -> Instant) -> Option<Known> {
        self.launches += 1;
        self.forget_if_full();
        match &launch.observation {
            Some(observation) => self.learn(launch, observation, now),
            None => self.recollect(launch, now),
        }
    }

    #[inline]
    fn recollect(&mut self, launch: &Sighting, now: impl FnOnce() -> Instant) -> Option<Known> {
        let place = self.places.visit(launch.key);
        let last_seen = std::mem::replace(&mut place.last_seen, self.launches);
        match place.memory {
            Memory::NoOperator | Memory::Operator { .. } => return place.memory.known(false),
            // It has been missed twice, so observation must last until it comes round again.
            Memory::Unobserved if last_seen > 0 && self.budget >= BUDGET_OPERATORS / 2.0 => {
                self.quiet_needed = self.quiet_needed.max(self.launches - last_seen);
            }
            Memory::Unobserved | Memory::Varies => {}
        }
        self.want_observation(now);
        self.names.get(&launch.kernel)?.known(false)
    }

    #[cold]
    fn learn(
        &mut self,
        launch: &Sighting,
        observation: &Observation,
        now: impl FnOnce() -> Instant,
    ) -> Option<Known> {
        let observed = self.memory_of(observation.description, observation.begins_call);
        self.learn_name(launch.kernel, observation);
        let place = self.places.visit(launch.key);
        let last_seen = std::mem::replace(&mut place.last_seen, self.launches);
        let earlier = place.memory;
        let mut memory = earlier.merged(observed);
        if let Memory::Operator { description, .. } = earlier
            && memory == Memory::Varies
        {
            // Where observation begins inside an operator, those inside it lack that caller.
            let own = &observation.description[..observation.own_bytes];
            let is_alike = self.texts[description.0 as usize].starts_with(own);
            // A first step may also differ from the rest.
            if is_alike || !place.is_past_the_first {
                memory = observed;
            }
        }
        place.is_past_the_first |= matches!(earlier, Memory::Operator { .. });
        place.memory = memory;

        if launch.is_captured || memory != earlier || memory == Memory::Varies {
            self.last_novelty = self.launches;
        }
        let has_gone_round = last_seen > self.last_novelty;
        if has_gone_round && self.launches - self.last_novelty > self.quiet_needed {
            self.is_observing = false;
            self.quiet_needed = FEWEST_QUIET_LAUNCHES;
        }
        if !launch.is_captured {
            self.refill(now());
            self.budget -= f64::from(observation.operators.min(MOST_CHARGED_FOR_A_LAUNCH));
            self.is_observing &= self.budget > 0.0;
        }
        observed.known(true).or(memory.known(false))
    }

    fn learn_name(&mut self, kernel: u64, observation: &Observation) {
        if observation.name.is_empty() {
            return;
        }
        let description = [b"{\"name\":", observation.name, b"}"].concat();
        let observed = self.memory_of(&description, observation.begins_call);
        let memory = self.names.entry(kernel).or_default();
        *memory = memory.merged(observed);
    }

    /// Observation begins only with enough of the budget for some whole steps.
    #[cold]
    fn want_observation(&mut self, now: impl FnOnce() -> Instant) {
        self.last_novelty = self.launches;
        if self.misses_until_check > 0 {
            self.misses_until_check -= 1;
            return;
        }
        self.refill(now());
        if self.budget >= BUDGET_OPERATORS / 2.0 {
            self.is_observing = true;
        } else {
            self.misses_until_check = MISSES_BETWEEN_CHECKS;
        }
    }

    fn refill(&mut self, now: Instant) {
        let seconds = now.saturating_duration_since(self.refilled).as_secs_f64();
        self.budget = BUDGET_OPERATORS.min(self.budget + seconds * OPERATORS_A_SECOND);
        self.refilled = now;
    }

    fn memory_of(&mut self, text: &[u8], begins_call: bool) -> Memory {
        if text.is_empty() {
            return Memory::NoOperator;
        }
        let known = self.text_numbers.get(text).copied();
        let description = known.unwrap_or_else(|| {
            let description = Description(self.texts.len() as u32);
            let text: Arc<[u8]> = text.into();
            self.text_bytes += text.len();
            self.texts.push(text.clone());
            self.sent_texts.push(SentText::default());
            self.text_numbers.insert(text, description);
            description
        });
        Memory::Operator {
            description,
            begins_call,
        }
    }

    #[inline]
    fn forget_if_full(&mut self) {
        if self.places.len() >= MAX_KEYS || self.texts_are_full() {
            self.forget();
        }
    }

    #[inline]
    fn texts_are_full(&self) -> bool {
        self.text_bytes >= MAX_TEXT_BYTES || self.names.len() >= MAX_KEYS
    }

    #[cold]
    fn forget(&mut self) {
        if self.places.len() >= MAX_KEYS {
            // Keys that were never observed are the bulk where shapes keep changing, and cost nothing to lose.
            self.places
                .retain(|place| place.memory != Memory::Unobserved);
            if self.places.len() >= MAX_KEYS / 2 {
                self.places = LoopMap::default();
            }
        }
        if self.texts_are_full() {
            self.places = LoopMap::default();
            self.names.clear();
            self.texts.clear();
            self.sent_texts.clear();
            self.text_numbers.clear();
            self.text_bytes = 0;
        }
    }
}

#[cfg(test)]
mod tests;
