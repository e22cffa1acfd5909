//! Puts CUPTI's times, which follow the wall clock, on the run's steady axis.

use std::collections::VecDeque;

/// A pair whose offset is this far from the last means that the wall clock stepped.
const STEP_NS: i64 = 50_000_000;
/// The offset stays put through jitter below this, so that neighbouring buffers agree.
const JITTER_NS: i64 = 2_000;
const RECENT_PAIRS: usize = 8;
const MAX_ERAS: usize = 8;
/// A time further ahead than this is no time at all.
const FAR_FUTURE_NS: u64 = 24 * 3600 * 1_000_000_000;

/// A stretch of the run between two steps of the wall clock.
#[derive(Debug)]
struct Era {
    /// Timestamp minus CUPTI's time.
    offset: i64,
    /// The era lies within these timestamps.
    from: i64,
    until: i64,
}

#[derive(Debug, Default)]
pub struct CuptiClock {
    /// Newest first.
    eras: VecDeque<Era>,
    recent_offsets: VecDeque<i64>,
    last_pair: u64,
}

impl CuptiClock {
    /// Notes that CUPTI's clock read `cupti_ns` just before `timestamp`.
    pub fn pair(&mut self, cupti_ns: u64, timestamp: u64) {
        let offset = timestamp.wrapping_sub(cupti_ns) as i64;
        if self
            .eras
            .front()
            .is_none_or(|era| era.offset.abs_diff(offset) > STEP_NS as u64)
        {
            self.eras.truncate(MAX_ERAS - 1);
            self.eras.push_front(Era {
                offset,
                from: self.last_pair as i64,
                until: 0,
            });
            self.recent_offsets.clear();
            if let Some(ended) = self.eras.get_mut(1) {
                ended.until = timestamp as i64;
            }
        }
        self.recent_offsets.truncate(RECENT_PAIRS - 1);
        self.recent_offsets.push_front(offset);
        // A delay between the two readings only ever raises the offset.
        let tightest = self.recent_offsets.iter().copied().min().unwrap_or(offset);
        let era = &mut self.eras[0];
        if era.offset.abs_diff(tightest) > JITTER_NS as u64 {
            era.offset = tightest;
        }
        era.until = timestamp as i64;
        self.last_pair = timestamp;
    }

    /// `None` for CUPTI's 0, and for a time outside the run.
    #[inline(always)]
    pub fn timestamp(&self, cupti_ns: u64) -> Option<u64> {
        let offset = if self.eras.len() == 1 {
            self.eras[0].offset
        } else {
            self.nearest_era(cupti_ns)?.offset
        };
        let timestamp = cupti_ns.wrapping_add_signed(offset);
        (cupti_ns != 0 && timestamp <= self.last_pair + FAR_FUTURE_NS).then_some(timestamp)
    }

    /// The era whose offset puts the time closest to that era itself.
    #[inline(never)]
    fn nearest_era(&self, cupti_ns: u64) -> Option<&Era> {
        self.eras.iter().min_by_key(|era| {
            let timestamp = (cupti_ns as i64).wrapping_add(era.offset);
            timestamp.abs_diff(timestamp.max(era.from).min(era.until))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;
    const WALL: u64 = 1_800_000_000 * SECOND;

    #[test]
    fn times_from_either_side_of_a_step_share_one_axis() {
        for stepped in [WALL + 3600 * SECOND, WALL - 3600 * SECOND] {
            let mut clock = CuptiClock::default();
            clock.pair(WALL + SECOND, SECOND);
            clock.pair(stepped + 2 * SECOND, 2 * SECOND);
            let times = [
                WALL + SECOND / 2,
                WALL + SECOND + 5,
                stepped + SECOND + 9,
                0,
            ]
            .map(|ns| clock.timestamp(ns));
            assert_eq!(
                times,
                [Some(SECOND / 2), Some(SECOND + 5), Some(SECOND + 9), None]
            );
        }
    }

    #[test]
    fn an_interrupted_reading_moves_nothing() {
        let mut clock = CuptiClock::default();
        for (second, delay) in [(1, 0), (2, 7_000_000), (3, 300), (4, 900_000_000), (5, 0)] {
            clock.pair(WALL + second * SECOND, second * SECOND + delay);
            assert_eq!(clock.timestamp(WALL + SECOND), Some(SECOND));
        }
    }
}
