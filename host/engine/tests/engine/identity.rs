use cuhost_engine::{JobCheck, Merge, Windows};
use cuhost_events::RunHeader;
use cuhost_test_batches::{play, record, save};

use crate::support::{drain, merge_of};

const SECOND: u64 = 1_000_000_000;

/// A header as 0.1.0 wrote it, with no id and no job.
fn old_header(start_second: u64) -> RunHeader {
    RunHeader {
        host: "node1".into(),
        start_unix_ns: start_second * SECOND,
        ..RunHeader::default()
    }
}

fn of_size(start_second: u64, rank: u32, size: u32) -> RunHeader {
    RunHeader {
        rank: Some(rank),
        job_size: Some(size),
        ..old_header(start_second)
    }
}

fn in_slurm_job(start_second: u64, id: &str) -> RunHeader {
    RunHeader {
        job_ids: [("SLURM_JOB_ID".into(), id.into())].into(),
        ..old_header(start_second)
    }
}

/// A recording of one rank that runs for a minute.
fn rank(rank: u32, header: RunHeader) -> Vec<u8> {
    let scenario = format!("process rank={rank}\n  kernel k\n  wait 60s");
    record(&header, &play(&scenario))
}

/// The files are called `0.cuhost` and so on, and the folder is left out of what is said of them.
fn check(files: &[impl AsRef<[u8]>], reported: Windows) -> JobCheck {
    let (folder, mut merge) = merge_of(files, reported);
    drain(&mut merge);
    let mut job = merge.check_job();
    let prefix = format!("{}/", folder.path().display());
    if let Some(foreign) = &mut job.foreign_files {
        for text in foreign.names.iter_mut().chain([&mut foreign.reason]) {
            *text = text.replace(&prefix, "");
        }
    }
    job
}

#[track_caller]
fn assert_one_whole_job(files: &[Vec<u8>]) {
    assert_eq!(check(files, Windows::Together), JobCheck::default());
}

#[track_caller]
fn assert_foreign(files: &[Vec<u8>], names: &[&str], reason: &str) {
    let foreign = check(files, Windows::Together).foreign_files.unwrap();
    assert_eq!(foreign.names, names);
    assert!(foreign.reason.contains(reason), "{}", foreign.reason);
}

fn refusal(files: &[impl AsRef<[u8]>]) -> Option<String> {
    let (_folder, paths) = save(files, "cuhost");
    let sources = cuhost_engine::open(&paths).unwrap();
    let error = Merge::new(sources, Windows::Together).err()?;
    Some(error.to_string())
}

#[test]
fn a_copy_of_a_recording_is_refused_even_if_it_is_old_or_cut_off() {
    let with_id = |id: &str| RunHeader {
        id: Some(id.into()),
        ..old_header(5)
    };
    for header in [with_id("a"), old_header(5)] {
        let whole = rank(0, header);
        let error = refusal(&[&whole[..], &whole[..whole.len() - 20]]).unwrap();
        assert!(error.contains("1.cuhost is a copy of the run"), "{error}");
    }

    let same_instant = [rank(0, with_id("a")), rank(1, with_id("b"))];
    assert_eq!(refusal(&same_instant), None);
    assert_eq!(refusal(&["kernel k", "kernel k"]), None);
}

#[test]
fn a_file_that_ended_long_before_the_others_began_is_foreign_in_any_order() {
    let mut files = [
        rank(7, old_header(0)),
        rank(0, old_header(3660)),
        rank(1, old_header(3661)),
    ];
    for name in ["0.cuhost", "1.cuhost", "2.cuhost"] {
        assert_foreign(&files, &[name], &format!("{name} ended 59m 59s before"));
        assert_eq!(check(&files, Windows::Together).ranks_left_out, None);
        files.rotate_right(1);
    }
}

#[test]
fn ranks_need_not_all_overlap() {
    let starts = [0, 50, 100, 165];
    let files = [0, 1, 2, 3].map(|number| rank(number, old_header(starts[number as usize])));
    assert_one_whole_job(&files);
}

#[test]
fn a_rerun_is_foreign_however_soon_it_follows() {
    let same_rank = [rank(0, old_header(0)), rank(0, old_header(61))];
    assert_foreign(&same_rank, &["0.cuhost"], "ended 999ms before");

    let no_rank = |header: RunHeader| record(&header, &play("wait 60s\nkernel k"));
    let same_host = [no_rank(old_header(0)), no_rank(old_header(61))];
    assert_foreign(&same_host, &["0.cuhost"], "before 1.cuhost began");

    let elsewhere = RunHeader {
        host: "node2".into(),
        ..old_header(61)
    };
    assert_one_whole_job(&[no_rank(old_header(0)), no_rank(elsewhere)]);
}

#[test]
fn files_of_a_wider_job_are_foreign_though_they_overlap() {
    let files = [
        rank(0, of_size(3, 0, 2)),
        rank(1, of_size(4, 1, 2)),
        rank(2, of_size(1, 2, 4)),
        rank(3, of_size(2, 3, 4)),
    ];
    let reason = "2.cuhost is from a job of 4 ranks, and 0.cuhost from one of 2.";
    assert_foreign(&files, &["2.cuhost", "3.cuhost"], reason);
}

#[test]
fn another_job_id_counts_only_with_a_second_sign() {
    let first = rank(0, in_slurm_job(0, "7"));
    assert_one_whole_job(&[first.clone(), rank(1, in_slurm_job(1, "8"))]);

    let reason = "0.cuhost ran with SLURM_JOB_ID=7, and 1.cuhost with SLURM_JOB_ID=8.";
    for second in [
        rank(0, in_slurm_job(1, "8")),
        rank(1, in_slurm_job(61, "8")),
    ] {
        assert_foreign(&[first.clone(), second], &["0.cuhost"], reason);
    }
}

#[test]
fn ranks_that_no_file_has_are_named() {
    let left_out = |files: &[Vec<u8>]| {
        let job = check(files, Windows::Together);
        assert_eq!((job.foreign_files, job.ranks_left_out), (None, None));
        job.unseen_ranks.unwrap()
    };
    let old = [rank(0, old_header(0)), rank(2, old_header(1))];
    assert!(left_out(&old).ends_with("lack rank 1."));

    let size = u32::MAX;
    let sized = [rank(1, of_size(0, 1, size)), rank(5, of_size(1, 5, size))];
    assert!(left_out(&sized).ends_with("lack ranks 0, 2-4, 6-4294967294."));
    assert_one_whole_job(&sized[..1]);

    let second_machine = [rank(2, old_header(0)), rank(3, old_header(1))];
    let job = check(&second_machine, Windows::Together);
    assert!(job.ranks_left_out.unwrap().ends_with("lack ranks 0-1."));
    assert_eq!(job.unseen_ranks, None);
}

#[test]
fn a_cuhost_on_each_node_covers_the_ranks_that_it_starts() {
    let node = |number: u32| {
        let ranks = [2 * number, 2 * number + 1].map(|rank| format!("process rank={rank}\n"));
        let header = of_size(number.into(), number, 2);
        record(&header, &play(&(ranks.concat() + "wait 60s")))
    };
    assert_one_whole_job(&[node(0), node(1)]);
}

#[test]
fn a_rank_whose_file_adds_nothing_is_unseen() {
    let beside = |scenario| {
        let other = record(&of_size(1, 1, 2), &play(scenario));
        [rank(0, of_size(0, 0, 2)), other]
    };
    assert_one_whole_job(&beside("app_exit code=0"));
    let failed = check(&beside("app_exit code=1"), Windows::Together);
    assert!(failed.unseen_ranks.unwrap().contains("rank 1, whose app"));

    let files = [
        "process rank=0\n  window x4",
        "process rank=1\n  window x2",
        "process rank=2\n  window x2",
    ];
    assert_eq!(check(&files, Windows::Only(1)), JobCheck::default());
    let unseen = check(&files, Windows::Only(2)).unseen_ranks.unwrap();
    assert!(unseen.contains("ranks 1-2, where this window"), "{unseen}");
}
