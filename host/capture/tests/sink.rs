//! What a run promises its sink.
#![cfg(target_os = "linux")]

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use cuhost_capture::control::{self, Action};
use cuhost_capture::{Capture, CaptureOptions, Request, Target};
use cuhost_events::{Batch, PendingReport, Projection, Sink, Subscription};

/// A run takes over the process's signals and children, so only one may run at a time.
static ONE_RUN: Mutex<()> = Mutex::new(());

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

fn prepare(program: &str, arguments: &[&str], options: CaptureOptions) -> Capture {
    let target = Target::Command {
        program: program.into(),
        arguments: arguments.iter().map(Into::into).collect(),
    };
    let request = Request {
        target,
        options,
        collected: Subscription::default(),
        projection: Projection::everything(),
        collector: b"no app here loads it",
    };
    Capture::prepare(request).unwrap()
}

#[test]
fn an_app_that_cannot_start_gives_no_batch() {
    let _alone = ONE_RUN.lock();
    // A window with a duration opens at once, and begins with a batch.
    let options = CaptureOptions {
        duration: Some(Duration::from_secs(1)),
        ..CaptureOptions::default()
    };
    let mut batches = Vec::new();
    let result = prepare("/no/such/app", &[], options).run(&mut batches);
    assert_eq!(result.unwrap_err().exit_code(), 127);
    assert!(batches.is_empty());
}

/// Its report is ready only once a later batch has come.
struct SlowReporter {
    tell_batch: Sender<()>,
    batches: Receiver<()>,
    is_asked: bool,
}

impl Sink for SlowReporter {
    fn batch(&mut self, _: Batch) {
        if self.is_asked {
            self.tell_batch.send(()).unwrap();
        }
    }

    fn request_report(&mut self, format: &str) -> PendingReport {
        self.is_asked = true;
        let batches = self.batches.clone();
        let text = format!("a report in {format}");
        Box::new(move || match batches.recv_timeout(PATIENCE) {
            Ok(()) => text,
            Err(_) => "no batch came meanwhile".into(),
        })
    }
}

#[test]
fn batches_keep_coming_while_a_report_is_pending() {
    let _alone = ONE_RUN.lock();
    let folder = tempfile::tempdir().unwrap();
    let stop = folder.path().join("stop");
    let wait_for_file = r#"until [ -e "$0" ]; do sleep 0.02; done"#;
    let arguments = ["-c", wait_for_file, stop.to_str().unwrap()];
    let capture = prepare("sh", &arguments, CaptureOptions::default());

    let client = thread::spawn(move || {
        let answer = control::send(Some(std::process::id()), &Action::Report("csv".into()));
        std::fs::write(stop, "").unwrap();
        answer
    });
    let (tell_batch, batches) = crossbeam_channel::unbounded();
    let mut sink = SlowReporter {
        tell_batch,
        batches,
        is_asked: false,
    };
    assert_eq!(capture.run(&mut sink).unwrap(), 0);
    assert_eq!(client.join().unwrap().unwrap(), "a report in csv");
}
