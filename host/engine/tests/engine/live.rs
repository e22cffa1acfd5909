use std::fs::File;
use std::sync::Arc;

use cuhost_engine::{LastReport, LiveRun, Options, Recorder};
use cuhost_events::{RunHeader, Sink};
use cuhost_test_batches::{open, play};

use crate::support::{ENGINE, Heard, kernels, replay};

fn start(heard: &Arc<Heard>, recorder: Option<Recorder>) -> LiveRun {
    let prepared = ENGINE.prepare_live(&Options::default()).unwrap();
    prepared.start(recorder, heard.clone()).unwrap()
}

fn feed(live: &mut LiveRun, scenario: &str) {
    for batch in play(scenario) {
        live.batch(batch);
    }
}

#[test]
fn each_window_reports_what_its_replay_does() {
    let scenario =
        "window\nkernel a x3\nwindow\nwindow\nkernel b x5\nloss kernel count=2 cause=full\nwindow";
    let heard = Arc::new(Heard::default());
    let file = tempfile::NamedTempFile::new().unwrap();
    let header: RunHeader = open(scenario, "scenario").unwrap().header().clone();
    let output = File::create(file.path()).unwrap();
    let recorder = Recorder::new(output, "run".into(), header, heard.clone()).unwrap();

    let mut live = start(&heard, Some(recorder));
    feed(&mut live, scenario);
    assert!(matches!(live.finish(), LastReport::Revised(_)));

    let recording = std::fs::read(file.path()).unwrap();
    let reports = heard.reports.lock().unwrap();
    assert_eq!(Vec::from_iter(reports.iter().map(kernels)), [3, 5]);
    for (window, report) in (1..).zip(reports.iter()) {
        let replayed = replay(&[&recording], Some(window)).unwrap();
        assert_eq!(report.plugins, replayed.plugins);
        assert_eq!(report.run.window, Some(window));
        assert_eq!(report.run.losses, replayed.run.losses);
        assert_eq!(report.run.duration_ns, replayed.run.duration_ns);
    }
}

#[test]
fn batches_are_taken_while_reports_are_held_up() {
    let heard = Arc::new(Heard::default());
    let mut live = start(&heard, None);

    let held = heard.delivery.lock().unwrap();
    feed(&mut live, "repeat 30\n  window\n  kernel k\n  window");
    let pending = live.request_report("json");
    drop(held);

    assert!(pending().contains(r#""window": 30"#));
    live.finish();
    let reports = heard.reports.lock().unwrap();
    assert_eq!(Vec::from_iter(reports.iter().map(kernels)), [1; 30]);
}

#[test]
fn a_run_with_no_windows_has_one_report() {
    let heard = Arc::new(Heard::default());
    let mut live = start(&heard, None);
    feed(&mut live, "kernel a x4");
    let LastReport::New(report) = live.finish() else {
        panic!("nothing had closed");
    };
    assert_eq!((kernels(&report), report.run.window), (4, None));
    assert!(heard.reports.lock().unwrap().is_empty());
}
