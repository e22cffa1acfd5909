use cuhost_engine::{RenameRule, View, ViewOptions};
use cuhost_events::kinds::kernel;
use cuhost_events::{Batch, Projection, Subscription};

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
    View::new(&options)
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
    (
        batches.into_iter().map(|batch| view.apply(batch)).collect(),
        view,
    )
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
    assert_eq!((view.steps(), view.shortfall()), (Some(2), None));

    let (run, _) = seen(
        &JOB.replace("x2", "x1"),
        &["--step", "step[*]", "--skip", "2", "--steps", "2"],
    );
    assert_eq!(column(&run, "metric_value.name"), ["sample1", "sample2"]);
}

#[test]
fn too_few_steps_are_explained() {
    let (run, view) = seen(JOB, &["--step", "stp"]);
    assert_eq!(
        (column(&run, "kernel.name").len(), view.steps()),
        (0, Some(0))
    );
    assert!(
        view.shortfall()
            .unwrap()
            .starts_with("no range matches --step 'stp'")
    );
    let (_, view) = seen(JOB, &["--step", "step*", "--skip", "3", "--steps", "9"]);
    assert_eq!(
        view.shortfall().unwrap(),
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
    let run: Vec<_> = batches.into_iter().map(|batch| view.apply(batch)).collect();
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
    let seen = view(&[]).unwrap().apply(batch.clone());
    assert!(
        seen.tables()
            .zip(batch.tables())
            .all(|(ours, theirs)| std::ptr::eq(ours, theirs))
    );
}
