//! Streams the run to a Perfetto trace.

use cuhost_sdk::prelude::*;
use cuhost_trace::{Event, Reader, Writer};

#[derive(Default)]
pub struct Timeline {
    file: String,
    reader: Reader,
    by_end: InOrder<Event>,
    writer: Option<Writer>,
}

impl Timeline {
    fn write(&mut self, watermark: u64) {
        let writer = self.writer.get_or_insert_with(|| Writer::new(&self.file));
        self.by_end
            .release(watermark)
            .for_each(|event| writer.write(&event, &self.reader));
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
        self.file = setup.option("file")?;
        if self.file.contains('/') {
            return Err(format!(
                "--opt file={} has a folder part; choose the folder with --output-dir",
                self.file
            )
            .into());
        }
        cuhost_trace::subscribe(setup);
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        self.reader
            .read(batch, |event| self.by_end.push(event.end, event));
        let window_closed = batch.windows().any(|window| !window.open());
        self.write(if window_closed {
            u64::MAX
        } else {
            batch.watermark()
        });
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.write(u64::MAX);
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        let counts = ["events", "overflowed", "untimed"].map(Column::count);
        let columns = [Column::key("file")]
            .into_iter()
            .chain(counts)
            .chain([Column::total("bytes", Unit::Bytes)]);
        let table = report.table("trace", columns);
        if let Some(writer) = &self.writer {
            table.row(cells![
                &self.file,
                writer.events,
                writer.overflowed,
                self.reader.untimed,
                writer.bytes
            ]);
        }
    }
}

export!(Timeline);
