//! The two ways in which batches reach the engine: it reads a `Source`, or is fed as a [`Sink`].

use crate::Batch;

/// Takes the batches of a live run, which come at the app's pace.
pub trait Sink {
    /// Must not block for long, since the app's queues fill meanwhile.
    fn batch(&mut self, batch: Batch);

    /// Asks for a report on the batches so far: that of the open capture window, or else of the
    /// last one. It returns at once.
    fn request_report(&mut self, format: &str) -> PendingReport;
}

/// Gives a report's text. It waits for plugins, so call it away from the thread that takes events.
pub type PendingReport = Box<dyn FnOnce() -> String + Send>;

/// Keeps every batch, and has no report to give.
impl Sink for Vec<Batch> {
    fn batch(&mut self, batch: Batch) {
        self.push(batch);
    }

    fn request_report(&mut self, _format: &str) -> PendingReport {
        Box::new(String::new)
    }
}
