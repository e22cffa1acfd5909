//! Streams the run to a Perfetto trace.

use cuhost_sdk::prelude::*;
use cuhost_trace::{Event, Reader, Writer};

#[derive(Default)]
pub struct Timeline {
    file: String,
    reader: Reader,
    /// In this order, events need the fewest lanes.
    by_end: InOrder<Event>,
    writer: Option<Writer>,
}

impl Timeline {
    /// Writes the events that the watermark has passed.
    fn write(&mut self, watermark: u64) {
        let writer = self.writer.get_or_insert_with(|| Writer::new(&self.file));
        for event in self.by_end.release(watermark) {
            writer.write(&event, &self.reader);
        }
        writer.flush();
    }
}

impl Plugin for Timeline {
    fn describe(manifest: &mut Manifest) {
        manifest.option(
            "file",
            Some("timeline.pftrace"),
            "the trace's name in the output folder",
        );
        manifest.option(
            "functions",
            None,
            "API calls to show beyond the blocking ones: globs, joined by commas",
        );
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        self.file = cuhost_trace::file_name_option(setup, "file")?;
        self.reader.subscribe(setup);
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        self.reader
            .read(batch, |event| self.by_end.push(event.end, event));
        // A closed window's trace must be whole, since the next window may never open.
        if batch.windows().any(|window| !window.open()) {
            self.write(u64::MAX);
        } else {
            self.write(batch.watermark());
        }
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.write(u64::MAX);
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let columns = [
            Column::key("file"),
            Column::count("events"),
            Column::count("overflowed"),
            Column::count("untimed"),
            Column::total("bytes", Unit::Bytes),
        ];
        let table = report.table("trace", columns);
        if let Some(writer) = &self.writer {
            table.row(cells![
                &self.file,
                writer.events,
                writer.overflowed,
                self.reader.untimed,
                writer.bytes(),
            ]);
        }
        self.reader.functions.report_misses(report, "call");
    }
}

export!(Timeline);
