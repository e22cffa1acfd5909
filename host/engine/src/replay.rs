//! Runs plugins on sources that wait to be read.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use cuhost_events::control::Probe;
use cuhost_events::enums::coverage_state;
use cuhost_events::kinds::{coverage, finished_range, launch_stack, stack_sample, step};
use cuhost_events::{Batch, BatchBuilder, Collected, KindId, Source, Subscription};
use cuhost_import::Spool;
use cuhost_report::Report;
use cuhost_runtime::{Pace, Plugin};
use cuhost_steps::UNCROWDED_PROCESSES;

use crate::analysis::{Analysis, Needs};
use crate::plugins::link_to_replay;
use crate::stepped::Stepped;
use crate::summary::Summary;
use crate::verdict::{damaged, missing_rank};
use crate::{Engine, Merge, Options, Passage, View, ViewOptions, Windows};

impl Engine {
    /// Merges `sources` on one time axis, and gives the plugins' report on them.
    ///
    /// A damaged source is no error: it is read up to the damage, and the report is not `complete`.
    pub fn replay(&self, sources: Vec<Box<dyn Source>>, options: &Options) -> Result<Report> {
        let began = Instant::now();
        let reported = options.window.map_or(Windows::Together, Windows::Only);
        let mut merge = Merge::new(sources, reported)?;
        let collected = merge.header().collected.clone();
        let at_times = collected.with_probes_on();

        let mut plugins = Vec::new();
        let mut notes = Vec::new();
        for (plugin, choice) in self
            .start_plugins(&options.output_dir, &link_to_replay(merge.header()))?
            .into_iter()
            .zip(self.choices())
        {
            match check_collected(&plugin, &at_times) {
                Ok(()) => {
                    notes.extend(note_on_probes(&plugin, &collected));
                    plugins.push(plugin);
                }
                // Most recordings have no stacks, and an explanation is whole without them.
                Err(_) if choice.is_dispensable && lacks_stacks(&plugin, &at_times) => {}
                Err(lack) if choice.is_dispensable => notes.push(lack.to_string()),
                Err(lack) => return Err(lack),
            }
        }
        let of_plugins = Needs::of_plugins(&plugins);
        let mut view = View::new(&options.view, &of_plugins.subscription)?;
        if plugins
            .iter()
            .any(|plugin| plugin.manifest().control.is_some())
        {
            // It then sees the steps, and makes the requests, that it would in a live run.
            view.hurry();
        }
        view.keep_only(of_plugins.projection.clone());
        let mut needs = of_plugins.with_view(&view);
        let pace = if view.finds_steps() {
            Pace::ReplayInBursts
        } else {
            Pace::Replay
        };
        let mut analysis = Analysis::new(plugins, &view, pace, began)?;
        analysis.add_columns(&collected, &mut needs.projection);
        if merge.sources_mut().len() > UNCROWDED_PROCESSES && can_find_steps_apart(options, &needs)
        {
            notes.extend(find_steps_apart(&mut merge, options, &needs)?);
            view.trust_the_given_steps();
        }
        merge.set_projection(needs.projection);
        for note in notes {
            analysis.handle().summary().note(note);
        }

        if let Some(batch) = not_recorded(&needs.subscription, &at_times) {
            analysis.push(batch, &mut view);
        }
        let mut watermark = 0;
        let mut epilogue = Vec::new();
        while let Some(passage) = merge.next_passage() {
            match passage {
                Passage::Batch(batch) => {
                    watermark = batch.watermark;
                    analysis.push(batch, &mut view);
                }
                Passage::Epilogue(batch) => epilogue.push(batch),
                Passage::Reopened(_) | Passage::Closed(_) => {}
            }
        }
        if !merge.damage().is_empty() {
            analysis.push(damaged(merge.damage(), watermark), &mut view);
        }

        let job = merge.check_job();
        if let Some(text) = &job.unseen_ranks {
            analysis.push(missing_rank(text, watermark), &mut view);
        }
        analysis.handle().summary().note_job(job);
        describe_windows(&merge, options.window, &mut analysis.handle().summary())?;
        analysis.close(&mut view);
        // Only now, since the view may have held earlier rows on the same processes.
        for batch in &epilogue {
            analysis.handle().summary().observe(batch);
        }
        analysis.handle().summary().end_run();
        Ok(analysis.handle().report())
    }
}

/// These options choose windows, steps or names, which the finder must see as they are chosen.
fn can_find_steps_apart(options: &Options, needs: &Needs) -> bool {
    let view = &options.view;
    let chooses = options.window.is_some() || view.step.is_some() || !view.range_name.is_empty();
    needs.subscription.has(step::KIND) && !chooses
}

/// Replaces each source with a copy that has its steps. Returns what the user should know of that.
fn find_steps_apart(
    merge: &mut Merge,
    options: &Options,
    needs: &Needs,
) -> Result<BTreeSet<String>> {
    let whole_run = ViewOptions {
        raw_range_names: options.view.raw_range_names,
        ..ViewOptions::default()
    };
    let mut spool = Spool::new()?;
    let mut notes = BTreeSet::new();
    // The merge's own view finds these.
    let mut wanted = needs.subscription.clone();
    wanted.kinds.remove(finished_range::KIND.name());
    for source in merge.sources_mut() {
        let mut view = View::new(&whole_run, &wanted)?;
        let stepped = Stepped::new(source.as_mut(), &mut view, &needs.projection, &mut spool)?;
        *source = Box::new(stepped);
        notes.extend(view.notes());
    }
    Ok(notes)
}

fn describe_windows(merge: &Merge, wanted: Option<u32>, summary: &mut Summary) -> Result<()> {
    summary.span = merge.span();
    let count = merge.window_count();
    match wanted {
        Some(wanted) => {
            ensure!(
                wanted <= count,
                "there is no window {wanted}: the recording has {count}"
            );
            for name in merge.sources_without_the_window() {
                summary.note(format!("{name} has no window {wanted}."));
            }
        }
        None if count > 1 => summary.note(format!(
            "This covers {count} capture windows together; --window N picks one."
        )),
        None => {}
    }
    Ok(())
}

/// Something that is wanted, but was not collected.
struct Lack<'a> {
    kind: KindId,
    /// One function, or glob of them; `None` for the whole kind.
    function: Option<&'a str>,
}

impl Lack<'_> {
    fn is_metric(&self) -> bool {
        self.kind.schema().collected == Collected::AsMetrics
    }

    /// The word for `--collect` that would add it.
    fn word(&self) -> String {
        match self.function {
            Some(function) => format!("{}={function}", self.kind.name()),
            None => self.kind.name().into(),
        }
    }
}

fn lacks<'a>(wanted: &'a Subscription, collected: &Subscription) -> Vec<Lack<'a>> {
    let mut lacks = Vec::new();
    for (kind, functions) in wanted.known_kinds() {
        let has_every_function = collected
            .kinds
            .get(kind.name())
            .is_some_and(BTreeSet::is_empty);
        let is_derived = kind.schema().collected == Collected::Derived;
        if kind.always_passes() || is_derived || has_every_function {
            continue;
        }
        if functions.is_empty() {
            lacks.push(Lack {
                kind,
                function: None,
            });
        }
        for function in functions {
            if !collected.has_function(kind, function) {
                lacks.push(Lack {
                    kind,
                    function: Some(function),
                });
            }
        }
    }
    lacks
}

/// Refuses a plugin that would report on nothing, because what it requires was not recorded.
fn check_collected(plugin: &Plugin, collected: &Subscription) -> Result<()> {
    let name = &plugin.manifest().name;
    let required = View::with_sources(&plugin.wants().required);
    let lacks = lacks(&required, collected);

    let has_other_metrics =
        !collected.metrics.is_empty() && !required.metrics.is_subset(&collected.metrics);
    if has_other_metrics || lacks.iter().any(Lack::is_metric) {
        bail!(
            "the plugin {name} needs hardware metrics that were not recorded: \
             record with --plugin {name}"
        );
    }
    ensure!(
        !lacks_stacks(plugin, collected),
        "the plugin {name} needs stacks, which were not recorded: record with --stacks"
    );
    let is_sign = |lack: &Lack| lack.kind.schema().collected == Collected::WhileWatching;
    ensure!(
        !lacks.iter().any(is_sign),
        "the plugin {name} follows the signs of a live run, which no recording has: run it with --watch"
    );
    let words: Vec<String> = lacks.iter().map(Lack::word).collect();
    ensure!(
        words.is_empty(),
        "the plugin {name} needs events that were not recorded: record with --collect 'default,{}'",
        words.join(",")
    );
    Ok(())
}

/// Says where a plugin's numbers cover only the times at which a probe was on.
fn note_on_probes(plugin: &Plugin, collected: &Subscription) -> Option<String> {
    let wanted = &plugin.wants().required;
    let lacks = lacks(wanted, collected);
    let is_relied_on = |probe: &Probe| lacks.iter().any(|lack| probe.collects().has(lack.kind));
    let probe = collected.known_probes().find(is_relied_on)?;
    Some(format!(
        "{} has all its events only for the times at which a plugin had the probe `{}` on",
        plugin.manifest().name,
        probe.name()
    ))
}

fn lacks_stacks(plugin: &Plugin, collected: &Subscription) -> bool {
    let is_lacking = |kind| plugin.wants().required.has(kind) && !collected.has(kind);
    is_lacking(stack_sample::KIND) || is_lacking(launch_stack::KIND)
}

/// Tells plugins which of the kinds that they can do without are missing.
fn not_recorded(wanted: &Subscription, collected: &Subscription) -> Option<Batch> {
    let is_missed = |kind: &KindId| match kind.schema().collected {
        Collected::InAMode | Collected::WhereKnown | Collected::Derived => false,
        Collected::WhileWatching => false,
        Collected::AsMetrics => !wanted.metrics.is_empty(),
        Collected::OnRequest | Collected::ByDefault => true,
    };
    let lacking_kinds = lacks(wanted, collected).into_iter().map(|lack| lack.kind);
    let names: BTreeSet<&str> = lacking_kinds.filter(is_missed).map(KindId::name).collect();
    if names.is_empty() {
        return None;
    }

    let mut builder = BatchBuilder::standalone();
    for name in names {
        let reason = if collected.kinds.contains_key(name) {
            "recorded for some functions only; see --collect"
        } else {
            "not recorded; see --collect"
        };
        let subject = builder.intern(name);
        let reason = builder.intern(reason);
        builder
            .row(coverage::KIND)
            .set(coverage::TIME, 0)
            .set(coverage::STATE, coverage_state::UNAVAILABLE)
            .set(coverage::SUBJECT, subject)
            .set(coverage::REASON, reason);
    }
    Some(builder.finish(0))
}
