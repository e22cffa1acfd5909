use cuhost_engine::Windows;
use cuhost_events::RunHeader;
use cuhost_test_batches::{column, play, record, seeded};
use proptest::prelude::*;

use crate::support::{drain, kernels, merge_of, replay};

const LATE_LOSS: &str = "
window
kernel a
window
window
kernel b
loss kernel count=12 cause=full
window
";

#[test]
fn a_window_has_its_own_losses_only() {
    let first = replay(&[LATE_LOSS], Some(1)).unwrap().run;
    assert_eq!((first.complete, first.lost_events), (true, 0));
    for window in [Some(2), None] {
        let run = replay(&[LATE_LOSS], window).unwrap().run;
        assert_eq!((run.complete, run.lost_events), (false, 12));
    }
}

#[test]
fn a_loss_between_windows_counts_against_the_next() {
    let scenario =
        "window\nkernel a\nwindow\nloss range count=3 cause=full\nbatch\nwindow\nkernel b\nwindow";
    assert_eq!(replay(&[scenario], Some(1)).unwrap().run.lost_events, 0);
    assert_eq!(replay(&[scenario], Some(2)).unwrap().run.lost_events, 3);
}

#[test]
fn a_blind_spot_with_a_count_is_its_windows_and_one_without_lasts() {
    let scenario = "
window
blind_spot code=lasting
blind_spot code=counted count=5
window
blind_spot code=counted count=1
batch
window
blind_spot code=counted count=2
window
window x2
";
    for (window, counted) in [(1, Some(5)), (2, Some(3)), (3, None)] {
        let run = replay(&[scenario], Some(window)).unwrap().run;
        let spot = |code| run.blind_spots.iter().find(|spot| spot.code == code);
        assert_eq!(spot("counted").map(|spot| spot.count.unwrap()), counted);
        assert!(spot("lasting").is_some());
    }
}

#[test]
fn a_window_that_is_missing_is_refused_or_noted() {
    let error = replay(&[LATE_LOSS], Some(3)).unwrap_err();
    assert_eq!(
        error.to_string(),
        "there is no window 3: the recording has 2"
    );

    let report = replay(&[LATE_LOSS, "window\nkernel c\nwindow"], Some(2)).unwrap();
    assert_eq!(kernels(&report), 1);
    assert!(report.run.notes[0].ends_with("1.cuhost has no window 2."));
}

#[test]
fn a_late_window_begins_with_one_row_for_each_lasting_thing() {
    let scenario = "repeat 300\n  window\n  kernel k\n  window";
    let (_folder, mut merge) = merge_of(&[scenario], Windows::Only(300));
    let batches = drain(&mut merge);
    assert_eq!(column(&batches, "kernel.name"), ["k"]);
    assert_eq!(column(&batches, "device.id").len(), 1);
    assert_eq!(column(&batches, "stream.id").len(), 1);
}

/// For each window of one file, how many kernels each of its batches has.
type Plan = Vec<Vec<u64>>;

fn any_plan() -> impl Strategy<Value = Plan> {
    let window = prop::collection::vec(1..5u64, 1..4);
    prop::collection::vec(window, 1..4)
}

fn recording(plan: &Plan, start_unix_ns: u64) -> Vec<u8> {
    let mut scenario = String::new();
    for window in plan {
        scenario += "window\n";
        for count in window {
            scenario += &format!("kernel k 1ms x{count}\nsync\nbatch\n");
        }
        scenario += "window\nwait 1ms\n";
    }
    record(
        &RunHeader {
            start_unix_ns,
            ..RunHeader::default()
        },
        &play(&scenario),
    )
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_merge_keeps_every_kernel_however_the_files_windows_interleave(
        files in prop::collection::vec((any_plan(), 0..20_000_000u64), 1..4),
    ) {
        let recordings: Vec<_> = files.iter().map(|(plan, start)| recording(plan, *start)).collect();
        let merged = |reported| {
            let (_folder, mut merge) = merge_of(&recordings, reported);
            column(&drain(&mut merge), "kernel.name").len() as u64
        };
        let mut total = 0;
        for window in 1..4 {
            let plans = files.iter().filter_map(|(plan, _)| plan.get(window - 1));
            let planned: u64 = plans.flatten().sum();
            prop_assert_eq!(merged(Windows::Only(window as u32)), planned);
            total += planned;
        }
        prop_assert_eq!(merged(Windows::Together), total);
    }
}
