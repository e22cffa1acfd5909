//! The rows that say what is wrong with the files of a replay, rather than with the run in them.

use cuhost_events::enums::blindness;
use cuhost_events::kinds::{loss, notice};
use cuhost_events::{Batch, BatchBuilder};

use super::{Sighting, batch_of};

pub(crate) fn missing_rank(text: &str, time: u64) -> Batch {
    let sighting = Sighting {
        process: None,
        code: "missing_rank",
        effect: blindness::UNSEEN,
        count: None,
        text: text.into(),
    };
    batch_of(&[sighting], time).expect("it has a row")
}

/// Damage loses an unknown number of events, so the loss has a count of 0.
pub(crate) fn damaged(messages: &[String], time: u64) -> Batch {
    let mut builder = BatchBuilder::standalone();
    let cause = builder.intern("damaged_recording");
    builder
        .row(loss::KIND)
        .set(loss::TIME, time)
        .set(loss::COUNT, 0)
        .set(loss::CAUSE, cause);
    for message in messages {
        let text = builder.intern(message);
        builder
            .row(notice::KIND)
            .set(notice::TIME, time)
            .set(notice::TEXT, text);
    }
    builder.finish(time)
}
