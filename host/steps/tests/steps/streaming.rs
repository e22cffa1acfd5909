//! Runs that are longer than the look-ahead, are watched, or have capture windows.

use crate::*;

/// A finder that has to decide after about 20 training steps.
fn short_sighted() -> StepFinder {
    StepFinder::new(FinderOptions {
        look_ahead_ops: 2000,
        look_ahead_rows: 4000,
        named: None,
    })
}

/// How many batches of a scenario have been pushed when the first step comes out.
fn batches_before_a_step(mut finder: StepFinder, scenario: &str) -> Option<usize> {
    play(scenario).into_iter().position(|batch| {
        finder.push(batch);
        let given: Vec<Batch> = std::iter::from_fn(|| finder.next_batch()).collect();
        assert!(!given.is_empty(), "plugins get a batch for each that comes");
        given.iter().any(|batch| batch.rows(step::KIND) > 0)
    })
}

#[test]
fn a_long_run_gives_the_same_steps_piece_by_piece() {
    let step = training_step().replace("head 200us", "head 9ms") + READ_RESULT + "batch\n";
    let evaluation = repeat(
        6,
        &(UPLOAD.to_owned() + &forward() + READ_RESULT + "wait 5ms\nbatch\n"),
    );
    let scenario = repeat(3, &(repeat(40, &step) + &evaluation)) + &repeat(10, &step);
    let whole = Run::of(&scenario);
    let in_pieces = Run::through(short_sighted(), play(&scenario));

    assert_eq!(whole.steps().len(), 130);
    assert_eq!(in_pieces.outline(), whole.outline());
    let stamps =
        |run: &Run| Vec::from_iter(run.rows(kernel::KIND).map(|row| row.get(kernel::STEP)));
    assert_eq!(stamps(&in_pieces), stamps(&whole));
}

#[test]
fn training_is_found_after_a_long_evaluation_of_the_same_model() {
    let slow = |passes: String| passes.replace("head 200us", "head 9ms") + "sync\nbatch\n";
    let scenario = repeat(100, &slow(forward())) + &repeat(100, &slow(training_step()));
    let run = Run::through(short_sighted(), play(&scenario));

    let steps = run.steps();
    let last_loop = steps.last().unwrap().get(step::LOOP_NUMBER);
    let training = steps
        .iter()
        .filter(|row| row.get(step::LOOP_NUMBER) == last_loop);
    let durations: Vec<u64> = training.filter_map(|row| row.get(step::DURATION)).collect();
    assert!((96..=100).contains(&durations.len()), "{}", run.outline());
    let expected = Run::of(&repeat(10, &slow(training_step()))).median_steady_ns();
    assert_eq!(durations[50], expected);
}

#[test]
fn steps_come_while_the_run_goes_on_and_sooner_if_it_is_watched() {
    let each_tenth_of_a_second = repeat(700, "kernel a 50ms\nkernel b 50ms\nsync\nbatch\n");
    let finder = || StepFinder::new(FinderOptions::default());
    let mut watched = finder();
    watched.hurry();

    let unwatched = batches_before_a_step(finder(), &each_tenth_of_a_second).unwrap();
    assert!((295..305).contains(&unwatched), "{unwatched}");
    let watched = batches_before_a_step(watched, &each_tenth_of_a_second).unwrap();
    assert!((38..45).contains(&watched), "{watched}");
}

/// A finder whose look-ahead holds 1,285 of the steps below, which have 102 ops.
fn far_sighted() -> StepFinder {
    StepFinder::new(FinderOptions {
        look_ahead_ops: 1 << 17,
        ..FinderOptions::default()
    })
}

fn steps_of_100_kernels(count: usize, kernel_time: &str) -> String {
    let kernels = repeat(100, &format!("kernel a {kernel_time}\n"));
    repeat(count, &(block("range step", &kernels) + "sync\nbatch\n"))
}

#[test]
fn once_the_loop_is_known_its_steps_do_not_wait_for_the_look_ahead() {
    let mut finder = far_sighted();
    let batches = play(&steps_of_100_kernels(2200, "20us"));
    let mut deliveries = Vec::new();
    for (steps_run, batch) in batches.into_iter().enumerate() {
        finder.push(batch);
        let given: Vec<Batch> = std::iter::from_fn(|| finder.next_batch()).collect();
        if given.iter().any(|batch| batch.rows(step::KIND) > 0) {
            deliveries.push(steps_run);
        }
    }
    let [first, second, third] = deliveries[..] else {
        panic!("{deliveries:?}");
    };
    assert!(
        first > 1280 && second - first < 340 && third - second < 340,
        "{deliveries:?}"
    );
}

#[test]
fn a_slow_spell_is_judged_by_the_whole_look_ahead() {
    let spells = [(1400, "20us"), (300, "60us"), (1000, "20us")];
    let scenario = spells.map(|(count, time)| steps_of_100_kernels(count, time));
    let run = Run::through(far_sighted(), play(&scenario.concat()));
    let is_outlier = |row: &&Row| row.get(step::PHASE) == Some(phase::OUTLIER);
    assert_eq!(run.steps().iter().filter(is_outlier).count(), 300);
}

#[test]
fn a_stall_lets_everything_go() {
    let scenario =
        repeat(10, "range step\n  kernel a 1ms\n  sync\n") + "batch\nstall\nbatch\nkernel b";
    let finder = StepFinder::new(FinderOptions::default());
    assert_eq!(batches_before_a_step(finder, &scenario), Some(1));
}

#[test]
fn a_window_that_closes_within_a_step_leaves_that_step_out() {
    let window = format!(
        "window\n{}{}sync\nwindow\n",
        repeat(8, &training_step()),
        forward()
    );
    let run = Run::of(&format!("{window}wait 5s\n{window}"));
    assert_eq!(run.steps().len(), 16, "{}", run.outline());
    assert!(!run.outline().contains(['o', 'O']), "{}", run.outline());
}

#[test]
fn processes_that_crowd_the_look_ahead_are_told_of() {
    let is_crowded = |processes: usize| {
        let steps = repeat(5, &training_step());
        let mut finder = short_sighted();
        for batch in play(&block(&format!("process x{processes}"), &steps)) {
            finder.push(batch);
            while finder.next_batch().is_some() {}
        }
        finder.was_crowded()
    };
    assert!(!is_crowded(2));
    assert!(is_crowded(60));
}
