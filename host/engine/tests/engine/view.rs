use cuhost_engine::{RenameRule, View, ViewOptions};
use cuhost_events::kinds::kernel;
use cuhost_events::{Batch, BatchBuilder, Projection, Subscription};

use cuhost_test_batches::{column, play, read, record};

fn view(flags: &[&str]) -> anyhow::Result<View> {
    let mut options = ViewOptions::default();
    let mut words = flags.iter().copied();
    while let Some(flag) = words.next() {
        let mut value = || words.next().unwrap();
        match flag {
            "--from" => options.from = Some(humantime::parse_duration(value())?),
            "--to" => options.to = Some(humantime::parse_duration(value())?),
            "--step" => options.step = Some(value().into()),
            "--skip" => options.skip = Some(value().parse()?),
            "--steps" => options.steps = Some(value().parse()?),
            "--range-name" => options
                .range_name
                .push(RenameRule::parse(value()).map_err(anyhow::Error::msg)?),
            "--raw-range-names" => options.raw_range_names = true,
            other => panic!("no such flag: {other}"),
        }
    }
    View::new(&options, &Subscription::default())
}

/// Applies a view to no more columns than it asks for, the names, and the scope links that it has no use for.
fn seen(scenario: &str, flags: &[&str]) -> (Vec<Batch>, View) {
    let mut view = view(flags).unwrap();
    let mut projection = Projection::minimal();
    cuhost_events::ColumnId::all()
        .filter(|id| id.name() == "name")
        .for_each(|id| projection.add(id));
    if !flags.contains(&"--step") {
        projection.add_scope_links();
    }
    view.needs(&mut Subscription::default(), &mut projection);
    let (batches, _) = read(&record(&Default::default(), &play(scenario)), projection);
    (apply(&mut view, batches), view)
}

fn apply(view: &mut View, batches: Vec<Batch>) -> Vec<Batch> {
    let mut seen = Vec::new();
    for batch in batches {
        view.push(batch);
        seen.extend(std::iter::from_fn(|| view.next_batch()));
    }
    view.finish();
    seen.extend(std::iter::from_fn(|| view.next_batch()));
    seen
}

#[test]
fn from_and_to_keep_what_began_between_them() {
    let scenario = "repeat 4\n  kernel k{i} start={i}s\n  mark m{i} at={i}s\n    field f{i}=1\nkernel untimed start=null at=1s";
    let (run, _) = seen(scenario, &["--from", "1s", "--to", "3s"]);
    assert_eq!(column(&run, "kernel.name"), ["k1", "k2", "untimed"]);
    assert_eq!(column(&run, "mark_field.name"), ["f1", "f2"]);
    assert_eq!(column(&run, "mark_field.parent"), ["0", "1"]);
    assert_eq!(column(&run, "process.status"), ["running", "complete"]);
    assert!(
        view(&["--from", "2s", "--to", "1s"])
            .err()
            .unwrap()
            .to_string()
            .contains("--to must be later")
    );
}

const JOB: &str = "
process rank={i} x2
  kernel setup
  range epoch
    range 'step[0]'
    repeat 4 as n
      range 'step[{n}]'
        kernel forward{n} 1s
        batch
        range 'step[inner]'
          thread 2
            kernel backward{n} 1s
        metric_sample
          metric sample{n}=1
      kernel between
";

#[test]
fn steps_are_counted_in_each_process_by_where_work_was_launched() {
    let (run, view) = seen(JOB, &["--step", "step[*]", "--skip", "2", "--steps", "2"]);
    assert_eq!(
        column(&run, "kernel.name"),
        ["forward1", "backward1", "forward2", "backward2"].repeat(2)
    );
    assert_eq!(column(&run, "launch.name"), column(&run, "kernel.name"));
    assert_eq!(
        column(&run, "range.name"),
        ["step[inner]", "step[1]", "step[inner]", "step[2]"].repeat(2)
    );
    assert_eq!((view.steps(), view.notes()), (Some(2), Vec::new()));

    let (run, _) = seen(
        &JOB.replace("x2", "x1"),
        &["--step", "step[*]", "--skip", "2", "--steps", "2"],
    );
    assert_eq!(column(&run, "metric_value.name"), ["sample1", "sample2"]);
}

#[test]
fn a_kernel_that_a_file_says_took_centuries_overflows_nothing() {
    let mut builder = BatchBuilder::default();
    for launch in 0..12 {
        let time = launch * (u64::MAX / 12);
        builder
            .row(kernel::KIND)
            .set(kernel::PROCESS, 1)
            .set(kernel::LAUNCH_TIME, time)
            .set(kernel::START, time)
            .set(kernel::END, time + u64::MAX / 12);
    }
    let mut view = view(&["--step", "auto", "--skip", "0"]).unwrap();
    let run = apply(&mut view, vec![builder.finish(u64::MAX)]);
    assert_eq!(column(&run, "kernel.start").len(), 12);
}

#[test]
fn too_few_steps_are_explained() {
    let (run, view) = seen(JOB, &["--step", "stp"]);
    assert_eq!(
        (column(&run, "kernel.name").len(), view.steps()),
        (0, Some(0))
    );
    assert!(view.notes()[0].starts_with("no range matches --step 'stp'"));
    let (_, view) = seen(JOB, &["--step", "step*", "--skip", "3", "--steps", "9"]);
    assert_eq!(
        view.notes()[0],
        "--step 'step*' kept 2 of the 5 steps that it found"
    );
}

#[test]
fn work_that_arrives_thousands_of_steps_late_still_finds_its_step() {
    let mut batches = play(
        "range step\n  kernel early\nbatch\nrange step\n  kernel kept\nbatch\nrange step x4200",
    );
    batches.extend([batches[0].clone(), batches[1].clone()]);
    let mut view = view(&["--step", "step", "--skip", "1"]).unwrap();
    let run = apply(&mut view, batches);
    assert_eq!(
        (column(&run, "kernel.name"), view.steps()),
        (vec!["kept".into(); 2], Some(4201))
    );
}

const COUNTED: &str = "
kernel 'a, seq = 1'
batch
range ProfilerStep#12
  range 'aten::addmm, seq = 5, op_id = 41, sizes = [[4, 8]], input_op_ids = [(40,0), [(3,0)]]'
    kernel 'a, seq = 1'
  range 'AddmmBackward0, stashed seq = 5'
  range '_forward_step 1841: 3 ctx reqs'
  range Optimizer.step#AdamW.step
";

#[test]
fn counters_leave_range_names_and_earlier_ids_hold() {
    let (run, _) = seen(
        COUNTED,
        &[
            "--range-name",
            r"^_(\w+) \d+=>${1}",
            "--range-name",
            "_forward=>second",
        ],
    );
    let names = [
        "aten::addmm, sizes = [[4, 8]]",
        "AddmmBackward0",
        "forward_step",
        "Optimizer.step#AdamW.step",
        "ProfilerStep",
    ];
    assert_eq!(column(&run, "range.name"), names);
    assert_eq!(
        column(&run, "kernel.scope")[1],
        "ProfilerStep/aten::addmm, sizes = [[4, 8]]"
    );
    assert_eq!(column(&run, "kernel.name"), ["a, seq = 1"; 2]);
    let [before, after] =
        [0, 1].map(|batch| run[batch].table(kernel::KIND).unwrap().get(kernel::NAME, 0));
    assert_eq!(before, after);
    let (spooled, _) = read(&record(&Default::default(), &run), Projection::everything());
    assert_eq!(column(&spooled, "range.name"), names);

    let (raw, _) = seen(COUNTED, &["--raw-range-names"]);
    assert_eq!(
        column(&raw, "range.name"),
        column(&play(COUNTED), "range.name")
    );
    assert!(
        view(&["--range-name", "step[=>step"])
            .err()
            .unwrap()
            .to_string()
            .contains(r"write \[")
    );
}

#[test]
fn a_view_with_nothing_to_do_copies_nothing() {
    let batch = play("range step\n  kernel a").remove(0);
    let seen = apply(&mut view(&[]).unwrap(), vec![batch.clone()]).remove(0);
    assert!(
        seen.tables()
            .zip(batch.tables())
            .all(|(ours, theirs)| std::ptr::eq(ours, theirs))
    );
}

/// The one range in each step is around its forward pass.
const TRAINING: &str = "
kernel init
repeat 6 as n
  range Net
    kernel forward 1ms grid={n}1
  thread 2
    kernel reverse 2ms grid={n}1
  kernel update 1ms grid={n}1
  metric_sample
    metric sample{n}=1
  sync
  wait 1ms
kernel save
";

/// The steps that kernels are kept of, by the `n` in their grids.
fn kept_steps(run: &[Batch]) -> String {
    let step_of = |grid: &String| (grid.parse::<u32>().unwrap() / 10).to_string();
    column(run, "kernel.grid_x").iter().map(step_of).collect()
}

fn seen_with_grids(scenario: &str, flags: &[&str]) -> (Vec<Batch>, View) {
    let mut view = view(flags).unwrap();
    (apply(&mut view, play(scenario)), view)
}

#[test]
fn auto_keeps_steady_steps_unless_told_what_to_skip() {
    let (before, after) = TRAINING.split_once("repeat 6").unwrap();
    let body = after.replace("kernel save\n", "");
    let slow = format!(
        "repeat 1{}",
        body.replace("{n}1", "61").replace("2ms", "90ms")
    );
    let last = format!("repeat 1{}", body.replace("{n}1", "71"));
    let scenario = format!("{before}repeat 6{body}{slow}{last}");

    let cases: [(&[&str], &str); 4] = [
        (&[], "111222333444555777"),
        (&["--steps", "2"], "111222"),
        (&["--skip", "5"], "555666777"),
        (&["--skip", "0", "--steps", "2"], "000111"),
    ];
    for (more, expected) in cases {
        let (run, view) = seen_with_grids(&scenario, &[&["--step", "auto"], more].concat());
        assert_eq!(kept_steps(&run), expected, "{more:?}");
        assert_eq!(view.steps(), Some(expected.len() as u64 / 3));
        assert_eq!(column(&run, "step.number").len(), expected.len() / 3);
        assert_eq!(view.notes(), Vec::<String>::new());
    }

    let (run, _) = seen(TRAINING, &["--step", "auto", "--skip", "2", "--steps", "2"]);
    assert_eq!(column(&run, "metric_value.name"), ["sample2", "sample3"]);
}

#[test]
fn auto_says_when_there_is_no_loop_and_gives_way_to_a_range_of_that_name() {
    let (run, view) = seen("kernel a\nkernel b", &["--step", "auto"]);
    assert_eq!(
        (column(&run, "kernel.name").len(), view.steps()),
        (0, Some(0))
    );
    assert!(view.notes()[0].contains("found no loop"));

    let (run, view) = seen(
        "repeat 5\n  kernel a\n  range auto\n    kernel b",
        &["--step", "auto"],
    );
    assert_eq!(column(&run, "kernel.name"), ["b"; 5]);
    assert_eq!(view.steps(), Some(5));
}

#[test]
fn a_range_around_the_forward_pass_stands_for_the_whole_step() {
    let (run, view) = seen_with_grids(TRAINING, &["--step", "Net", "--skip", "3", "--steps", "2"]);
    assert_eq!(
        (kept_steps(&run).as_str(), view.steps()),
        ("333444", Some(2))
    );
    assert!(view.notes()[0].contains("only 25% of each training step's kernel time, so whole"));
    assert!(column(&run, "step.number").is_empty());
}

#[test]
fn a_chosen_part_of_a_step_and_a_loop_that_does_not_train_keep_only_the_range() {
    let in_a_step = "repeat 6\n  range step\n    range Net\n      kernel a\n    kernel a_backward";
    let not_training = "repeat 6\n  range Net\n    kernel a\n  kernel b";
    for scenario in [in_a_step, not_training] {
        let (run, view) = seen(scenario, &["--step", "Net"]);
        assert_eq!(column(&run, "kernel.name"), ["a"; 6]);
        assert!(view.notes().is_empty());
    }
}

#[test]
fn forward_passes_of_micro_batches_stand_for_whole_steps_but_whole_micro_batches_do_not() {
    let step = |micro_batch: &str| {
        format!("repeat 6\n  repeat 4\n{micro_batch}  range optimizer.step\n    kernel update 9ms")
    };
    let forward = "    range Net\n      kernel a 1ms\n    thread 2\n      kernel b 2ms\n";
    let (run, view) = seen(&step(forward), &["--step", "Net"]);
    assert_eq!(
        (column(&run, "kernel.name").len(), view.steps()),
        (54, Some(6))
    );

    let whole = "    range Net\n      kernel a 1ms\n      thread 2\n        kernel b 2ms\n";
    let (run, view) = seen(&step(whole), &["--step", "Net"]);
    assert_eq!(
        (column(&run, "kernel.name").len(), view.steps()),
        (48, Some(24))
    );
}

#[test]
fn a_pattern_that_matches_nothing_gets_the_nearest_names() {
    let scenario = "range Train_Step\n  range loader\n  range \"decode 17\"\n    kernel a";
    let cases: [(&[&str], &str); 6] = [
        (&["--step", "train_step"], "name is 'Train_Step'"),
        (&["--step", "STEP"], "name is 'Train_Step'"),
        (&["--step", "laoder*"], "name is 'loader'"),
        (&["--step", "zzz"], "nvtx_stats on the whole run lists"),
        (&["--range-name", r"^Decode \d+=>decode"], "is 'decode 17'"),
        (&["--range-name", "^Loader$=>data"], "is 'loader'"),
    ];
    for (flags, advice) in cases {
        let notes = seen(scenario, flags).1.notes();
        let start = format!("no range matches {}", flags[0]);
        assert!(
            notes.len() == 1 && notes[0].starts_with(&start),
            "{notes:?}"
        );
        assert!(notes[0].contains(advice), "{notes:?}");
    }

    let shadowed = ["--range-name", "load=>a", "--range-name", "loader=>b"];
    assert_eq!(seen(scenario, &shadowed).1.notes(), Vec::<String>::new());
    let notes = seen("kernel a", &["--step", "step"]).1.notes();
    assert!(notes[0].contains("no ranges were seen"));
}
