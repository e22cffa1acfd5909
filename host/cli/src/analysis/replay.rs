//! Runs plugins on recordings.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use cuhost_events::enums::coverage_state;
use cuhost_events::kinds::{coverage, loss, notice};
use cuhost_events::{Batch, BatchBuilder, Subscription};
use cuhost_recording::Replay;
use cuhost_report::Report;
use cuhost_runtime::{Pace, Pipeline, Plugin};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use wildmatch::WildMatch;

use super::{AnalysisArgs, Intake, Plugins, Windows};

/// A replay that takes longer than this shows its progress.
const QUIET_TIME: Duration = Duration::from_millis(500);

pub fn replay(files: &[PathBuf], args: &AnalysisArgs) -> Result<Report> {
    replay_windows(files, args, Windows::Together)
}

pub fn replay_windows(files: &[PathBuf], args: &AnalysisArgs, windows: Windows) -> Result<Report> {
    let mut source = Replay::open(files)?;
    let plugins = Plugins::compile(args)?;
    let started = plugins.start(args.output_dir.clone())?;
    started
        .iter()
        .try_for_each(|plugin| check_collected(plugin, &source.header().collected))?;
    let mut intake = Intake::new(args, &started, windows)?;
    source.set_projection(intake.projection.clone());
    let pipeline = Pipeline::new(started, Pace::Replay)?;

    if let Some(batch) = not_recorded(&intake.subscription, &source.header().collected) {
        pipeline.push(&intake.admit(batch).batch);
    }
    let (began, mut bar, mut watermark) = (Instant::now(), None, 0);
    while let Some(batch) = source.next_batch() {
        watermark = batch.watermark;
        pipeline.push(&intake.admit(batch).batch);
        if began.elapsed() > QUIET_TIME {
            let (done, total) = source.progress();
            bar.get_or_insert_with(|| progress_bar(total))
                .set_position(done);
        }
    }
    if !source.damage().is_empty() {
        pipeline.push(&intake.admit(damaged(source.damage(), watermark)).batch);
    }
    match (windows, intake.windows) {
        (Windows::Only(wanted), held) => {
            ensure!(
                wanted <= held,
                "there is no window {wanted}: the recording has {held}"
            )
        }
        (_, held @ 2..) => {
            intake.summary.window = None;
            intake.summary.note(format!(
                "This covers {held} capture windows together; --window N picks one."
            ));
        }
        _ => {}
    }
    intake.end();
    Ok(intake.summary.report(pipeline.finish()))
}

pub fn progress_bar(bytes: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("replaying {wide_bar} {bytes} of {total_bytes}, {eta} left");
    ProgressBar::new(bytes)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}

/// The words for `--collect` that would add what `wanted` has and `collected` lacks, each with its kind.
fn lacking<'a>(wanted: &'a Subscription, collected: &Subscription) -> Vec<(&'a str, String)> {
    let mut words = Vec::new();
    for (kind, functions) in wanted
        .known_kinds()
        .filter(|(kind, _)| kind.schema().collected != cuhost_events::Collected::Derived)
        .filter(|(kind, _)| !kind.always_passes())
    {
        let name = kind.name();
        match collected.kinds.get(name) {
            Some(have) if have.is_empty() => {}
            _ if functions.is_empty() => words.push((name, name.into())),
            have => {
                let missing = functions
                    .iter()
                    .filter(|function| !have.is_some_and(|have| covers(have, function)));
                words.extend(missing.map(|function| (name, format!("{name}={function}"))));
            }
        }
    }
    words
}

fn covers(globs: &BTreeSet<String>, name: &str) -> bool {
    globs.iter().any(|glob| WildMatch::new(glob).matches(name))
}

fn check_collected(plugin: &Plugin, collected: &Subscription) -> Result<()> {
    let (name, required) = (&plugin.manifest().name, &plugin.wants().required);
    let words = lacking(required, collected);
    let lacks_metric =
        !collected.metrics.is_empty() && !required.metrics.is_subset(&collected.metrics);
    if lacks_metric || words.iter().any(|(kind, _)| kind.starts_with("metric_")) {
        bail!(
            "the plugin {name} needs hardware metrics that were not recorded: record with --plugin {name}"
        );
    }
    let list = Vec::from_iter(words.into_iter().map(|(_, word)| word)).join(",");
    ensure!(
        list.is_empty(),
        "the plugin {name} needs events that were not recorded: record with --collect 'default,{list}'"
    );
    Ok(())
}

/// Tells plugins which of the kinds that they can do without are missing.
fn not_recorded(wanted: &Subscription, collected: &Subscription) -> Option<Batch> {
    // Whole graphs and unnamed metrics have rows only in modes that the user turns on.
    let is_missed = |kind: &&str| {
        *kind != "graph_trace" && !(kind.starts_with("metric_") && wanted.metrics.is_empty())
    };
    let kinds: BTreeSet<&str> = lacking(wanted, collected)
        .into_iter()
        .map(|(kind, _)| kind)
        .filter(is_missed)
        .collect();
    let mut builder = BatchBuilder::standalone();
    for kind in &kinds {
        let partly = collected.kinds.contains_key(*kind);
        let reason = if partly {
            "recorded for some functions only; see --collect"
        } else {
            "not recorded; see --collect"
        };
        let (subject, reason) = (builder.intern(kind), builder.intern(reason));
        let mut row = builder.row(coverage::KIND);
        row.set(coverage::TIME, 0)
            .set(coverage::STATE, coverage_state::UNAVAILABLE);
        row.set(coverage::SUBJECT, subject)
            .set(coverage::REASON, reason);
    }
    (!kinds.is_empty()).then(|| builder.finish(0))
}

/// Damage loses an unknown number of events.
fn damaged(messages: &[String], time: u64) -> Batch {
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
