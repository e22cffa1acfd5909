//! Takes made-up jobs through every way to an answer: live, replayed, merged, by window, through a
//! view and exported. All must agree with each other, and with the totals that the job was made with.
//!
//! `PROPTEST_CASES=1000` tries more jobs.

mod plan;
mod totals;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cuhost_engine::{Engine, LastReport, Options, PluginChoice, Recorder, Report, ViewOptions};
use cuhost_events::Sink;
use cuhost_report::{ProcessStatus, RunSummary};
use cuhost_test_batches::{drain, open, seeded};
use proptest::option;
use proptest::prelude::*;

use crate::support::{Heard, engine_with};
use plan::{Run, Totals, any_run};

static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let mut plugin = PluginChoice::new("kernel_stats");
    plugin.settings.options = vec![("group".into(), "rank,name,range".into())];
    engine_with(plugin)
});

fn any_view() -> impl Strategy<Value = ViewOptions> {
    let from = option::weighted(0.3, 0..500_000u64);
    let length = option::weighted(0.3, 1..1_000_000u64);
    let steps = option::weighted(0.4, (option::of(0..2u64), option::of(1..3u64)));
    (from, length, steps).prop_map(|(from, length, steps)| ViewOptions {
        from: from.map(Duration::from_nanos),
        to: length.map(|length| Duration::from_nanos(from.unwrap_or(0) + length)),
        step: steps.map(|_| "step".into()),
        skip: steps.and_then(|(skip, _)| skip),
        steps: steps.and_then(|(_, limit)| limit),
        ..ViewOptions::default()
    })
}

fn options(view: &ViewOptions, window: Option<u32>) -> Options {
    Options {
        view: view.clone(),
        window,
        ..Options::default()
    }
}

fn replay(files: &[PathBuf], view: &ViewOptions, window: Option<u32>) -> Report {
    let sources = cuhost_engine::open(files).unwrap();
    ENGINE.replay(sources, &options(view, window)).unwrap()
}

/// Runs live, with a recording. Gives each window's report, and the last one as the run ended.
fn run_live(run: &Run, view: &ViewOptions, recording: &Path) -> Vec<Report> {
    let mut source = open(&run.scenario, "scenario").unwrap();
    let mut header = source.header().clone();
    header.start_unix_ns = run.start_unix_ns;
    let heard = Arc::new(Heard::default());
    let output = std::fs::File::create(recording).unwrap();
    let recorder = Recorder::new(output, "run".into(), header, heard.clone()).unwrap();

    let prepared = ENGINE.prepare_live(&options(view, None)).unwrap();
    let mut live = prepared.start(Some(recorder), heard.clone()).unwrap();
    let (batches, _) = drain(source.as_mut());
    for batch in batches {
        live.batch(batch);
    }
    let last = live.finish();

    let mut reports = heard.reports.lock().unwrap().clone();
    match last {
        LastReport::New(report) => reports.push(report),
        LastReport::Revised(report) => *reports.last_mut().unwrap() = report,
    }
    reports
}

fn known_totals(runs: &[Run], view: &ViewOptions, window: Option<u32>) -> Totals {
    let first_start = runs.iter().map(|run| run.start_unix_ns).min().unwrap();
    let mut totals = Totals::new();
    for run in runs {
        run.add_to(&mut totals, window, view, run.start_unix_ns - first_start);
    }
    totals
}

fn known_losses(runs: &[Run], window: Option<u32>) -> u64 {
    runs.iter().map(|run| run.lost.of(window)).sum()
}

#[track_caller]
fn assert_is_right(report: &Report, runs: &[Run], view: &ViewOptions, window: Option<u32>) {
    assert_eq!(totals::of_report(report), known_totals(runs, view, window));
    assert_verdict_is_right(&report.run, runs, window);
}

/// The verdict is on a whole window, whatever a view keeps of it.
#[track_caller]
fn assert_verdict_is_right(verdict: &RunSummary, runs: &[Run], window: Option<u32>) {
    let blind_spot = |code| verdict.blind_spots.iter().find(|spot| spot.code == code);
    let count = |code| blind_spot(code).map_or(0, |spot| spot.count.unwrap());

    let lost = known_losses(runs, window);
    assert_eq!(verdict.lost_events, lost);
    let unseen: u64 = runs.iter().map(|run| run.unseen.of(window)).sum();
    assert_eq!(count("device_launch"), unseen);
    let everything = known_totals(runs, &ViewOptions::default(), window);
    let untimed: u64 = everything.values().map(|sums| sums.untimed).sum();
    assert_eq!(count("untimed_work"), untimed);
    let lacks_a_rank = runs.iter().any(|run| Some(run.windows.max(1)) < window);
    assert_eq!(blind_spot("missing_rank").is_some(), lacks_a_rank);

    let is_complete = lost + unseen + untimed == 0 && !lacks_a_rank;
    assert_eq!(verdict.complete, is_complete, "{verdict:#?}");
}

fn without_cost(report: &Report) -> RunSummary {
    RunSummary {
        cost: Default::default(),
        ..report.run.clone()
    }
}

fn check_live_against_replay(run: &Run, view: &ViewOptions, recording: &Path) {
    let reports = run_live(run, view, recording);
    assert_eq!(reports.len() as u32, run.windows.max(1));
    for (number, live) in (1..).zip(&reports) {
        let window = (run.windows > 0).then_some(number);
        assert_is_right(live, std::slice::from_ref(run), view, window);

        let replayed = replay(&[recording.into()], view, window);
        assert_eq!(replayed.plugins, live.plugins);
        let mut expected = without_cost(live);
        if number < run.windows {
            // The app was still running when this window was reported.
            expected.exit_code = Some(0);
            for process in &mut expected.processes {
                process.status = ProcessStatus::Complete;
            }
        }
        assert_eq!(without_cost(&replayed), expected);
    }
}

fn check_merges(runs: &[Run], view: &ViewOptions, files: &[PathBuf], shuffled: &[PathBuf]) {
    let most_windows = runs.iter().map(|run| run.windows).max().unwrap();
    for window in (1..=most_windows).map(Some).chain([None]) {
        let [first, second] = [files, shuffled].map(|files| replay(files, view, window));
        assert_is_right(&first, runs, view, window);
        assert_is_right(&second, runs, view, window);
        assert_eq!(first.run.foreign_files, [""; 0]);
        assert_eq!(first.run.duration_ns, second.run.duration_ns);
        assert_eq!(first.run.events, second.run.events);
        assert_eq!(first.run.steps, second.run.steps);
    }
}

fn check_export(runs: &[Run], view: &ViewOptions, files: &[PathBuf], folder: &Path) {
    let sources = cuhost_engine::open(files).unwrap();
    let exported = cuhost_engine::export(sources, view, folder).unwrap();
    assert_verdict_is_right(&exported.run, runs, None);
    assert_eq!(totals::of_export(folder), known_totals(runs, view, None));
    assert_eq!(totals::lost_in_export(folder), known_losses(runs, None));
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn every_way_to_an_answer_gives_the_known_totals(
        plans in prop::collection::vec(any_run(), 1..4),
        order in Just(vec![0, 1, 2]).prop_shuffle(),
        view in any_view(),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let mut runs = Vec::new();
        let mut files = Vec::new();
        for (number, plan) in (0..).zip(&plans) {
            let run = Run::new(plan, 2 * number);
            let file = folder.path().join(format!("{number}.cuhost"));
            check_live_against_replay(&run, &view, &file);
            runs.push(run);
            files.push(file);
        }

        let shuffled: Vec<PathBuf> = order
            .into_iter()
            .filter_map(|number: usize| files.get(number).cloned())
            .collect();
        check_merges(&runs, &view, &files, &shuffled);
        check_export(&runs, &view, &shuffled, &folder.path().join("export"));
    }
}
