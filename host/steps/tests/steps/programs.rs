//! Programs of many shapes, none with a range that says what a step is unless the test is about that.

use cuhost_events::Projection;
use cuhost_test_batches::{read, record};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::*;

#[track_caller]
fn assert_steps(expected: usize, scenario: &str) {
    let run = Run::of(scenario);
    assert_eq!(run.steps().len(), expected, "{}", run.outline());
}

fn start_up() -> String {
    repeat(24, &(kernels("normal fill", "10us") + "wait 200us\n"))
}

fn evaluation(batches: usize) -> String {
    let batch = UPLOAD.to_owned() + &forward() + &kernels("argmax", "5us") + READ_RESULT;
    repeat(batches, &batch)
}

fn request(tokens: usize) -> String {
    let token = forward() + &kernels("argmax", "5us") + READ_RESULT + "wait 300us\n";
    UPLOAD.to_owned() + &repeat(tokens, &token)
}

#[test]
fn a_short_run_has_its_steps_and_not_its_layers() {
    for steps in 2..=5 {
        assert_steps(steps, &(start_up() + &repeat(steps, &training_step())));
    }
    for steps in 3..=5 {
        let weights = repeat(100, "copy host_to_device 5ms flags=0\nkernel cast 100us\n");
        assert_steps(steps, &(weights + &repeat(steps, &(forward() + "sync\n"))));
        assert_steps(steps, &repeat(steps, &kernels("advect diffuse", "1ms")));
    }
}

#[test]
fn accumulated_micro_batches_are_one_step() {
    for micro_batches in [2, 4, 16] {
        for update in ["axpy scale", "multi_tensor_apply_kernel"] {
            let passes = repeat(micro_batches, &(both_passes() + READ_RESULT));
            assert_steps(5, &repeat(5, &(passes + &kernels(update, "50us"))));
        }
    }
}

#[test]
fn evaluation_is_an_interlude() {
    let epoch = repeat(6, &training_step()) + &evaluation(4);
    let run = Run::of(&(start_up() + &repeat(3, &epoch)));
    assert_eq!(run.outline(), "UusssssOssssssOssssssT");
}

#[test]
fn epochs_and_logging_only_interrupt_the_steps() {
    let epoch = kernels("shuffle sort", "20us") + &repeat(5, &training_step()) + READ_RESULT;
    assert_steps(40, &repeat(8, &epoch));

    let step = kernels("integrate force", "300us");
    let log = kernels("energy", "50us") + READ_RESULT;
    assert_steps(600, &repeat(12, &(repeat(50, &step) + &log)));
    // As under `if step % 10 == 0`.
    assert_steps(300, &repeat(30, &(step.clone() + &log + &repeat(9, &step))));
    let rebuilds = repeat(
        5,
        &(kernels("bin neighbours", "900us") + &repeat(20, &step)),
    );
    assert_steps(1000, &repeat(10, &(rebuilds + &log)));
}

#[test]
fn sweeps_and_bursts_are_parts_of_a_step() {
    let sweeps = repeat(60, &kernels("jacobi", "60us"));
    let advect = kernels("advect divergence", "200us");
    assert_steps(20, &repeat(20, &(advect.clone() + &sweeps + READ_RESULT)));
    assert_steps(20, &repeat(20, &(sweeps + &advect)));

    let burst = repeat(50, &kernels("scale shift", "2us"));
    assert_steps(30, &repeat(30, &(burst.clone() + READ_RESULT)));
    assert_steps(5, &repeat(5, &(burst + "sync\n")));
    let streams = "repeat 4\n  kernel part 1ms stream=1{i}\nsync\n";
    assert_steps(25, &repeat(25, streams));
}

#[test]
fn a_server_has_tokens_inside_requests() {
    let mut scenario = start_up();
    for (number, tokens) in [12, 31, 3, 26, 17, 9].into_iter().enumerate() {
        scenario += &format!("wait {}ms\n", tokens * 37 % 200);
        scenario += &block(&format!("thread {}", 10 + number), &request(tokens));
    }
    let run = Run::of(&scenario);
    let steps = run.steps();
    let of_one_request =
        steps.chunk_by(|one, next| one.get(step::OUTER_NUMBER) == next.get(step::OUTER_NUMBER));
    let lengths: Vec<usize> = of_one_request.map(<[Row]>::len).collect();
    assert_eq!(lengths, [12, 31, 3, 26, 17, 9]);
}

#[test]
fn requests_that_differ_are_steps_all_the_same() {
    let work = ["blur sharpen", "resize crop pad", "rotate"];
    let mut scenario = String::new();
    for number in 0..40usize {
        let kind = number * number / 7 % 3;
        scenario += &format!("wait {}ms\n{UPLOAD}", number * 37 % 50);
        scenario += &(kernels(work[kind], "80us") + &kernels("encode", "30us") + READ_RESULT);
    }
    assert_steps(40, &scenario);
}

#[test]
fn shapes_may_change_the_kernels() {
    let mut scenario = start_up();
    for number in 0..30usize {
        let tile = number * number / 5 % 4;
        let step = training_step().replace("mm_", &format!("mm{tile}_"));
        scenario += &step.replace("project", &format!("project{tile}"));
    }
    assert_steps(30, &scenario);

    // Every fourth length of the cache is aligned, and gets another kernel.
    let token = forward() + READ_RESULT;
    let four = repeat(3, &token) + &token.replace("embed", "embed_aligned");
    assert_steps(48, &repeat(12, &four));
}

#[test]
fn of_two_loops_the_heavier_is_the_main_one() {
    let light = repeat(200, &kernels("a b", "50us"));
    let heavy = repeat(40, &(kernels("c d", "600us") + "sync\n"));
    for scenario in [light.clone() + &heavy, heavy + &light] {
        let outline = Run::of(&scenario).outline();
        assert_eq!(outline.matches(['u', 's']).count(), 40, "{outline}");
        assert_eq!(outline.matches('+').count(), 200, "{outline}");
    }
}

#[test]
fn each_rank_has_its_own_steps() {
    let step = training_step().replace("d_attend 70us", "ncclAllReduce 90us stream=20");
    let run = Run::of(&block("process trainer rank={i} x3", &repeat(10, &step)));
    // Each process counts from 0, and warms up in its first step.
    assert_eq!(run.steps().len(), 30);
    assert_eq!(run.outline().matches('u').count(), 3);
}

#[test]
fn threads_of_a_pipeline_share_one_loop() {
    let stages = "thread 1\n  copy 1MiB stream=11\n  kernel decode 300us stream=11\n\
                  thread 2\n  kernel infer 900us stream=12\n  sync stream=12\n\
                  thread 3\n  kernel encode 100us stream=13\n";
    let run = Run::of(&repeat(40, stages));
    assert_eq!(run.steps().len(), 40);
    assert!(run.median_steady_ns().abs_diff(905_000) < 10_000);
}

#[test]
fn it_says_how_it_found_them() {
    let passes = both_passes();
    let ways = [
        (passes.clone(), "repeated launches"),
        (block("graph", &forward()), "graph replay"),
        (
            block("range \"iteration {i}\"", &passes),
            "range iteration *",
        ),
        (
            passes + "range optimizer.step\n  kernel update\n",
            "range optimizer.step",
        ),
    ];
    for (step, found_by) in ways {
        let run = Run::of(&repeat(6, &step));
        let said = run.steps().into_iter().map(|row| row.text(step::FOUND_BY));
        assert_eq!(Vec::from_iter(said), vec![Some(found_by.into()); 6]);
    }
}

#[test]
fn kernels_with_no_launches_are_enough() {
    let mut projection = Projection::minimal();
    for column in [
        kernel::PROCESS.id,
        kernel::NAME.id,
        kernel::START.id,
        kernel::END.id,
    ] {
        projection.add(column);
    }
    let played = play(&(start_up() + &repeat(12, &(forward() + "sync\nwait 1ms\n"))));
    let (batches, _) = read(&record(&Default::default(), &played), projection);
    let run = Run::through(StepFinder::new(FinderOptions::default()), batches);
    assert_eq!(run.steps().len(), 12);
    assert!(run.median_steady_ns().abs_diff(3_451_000) < 5_000);
}

#[test]
fn compiling_and_a_slow_step_stand_apart() {
    let step = training_step() + "sync\n";
    let compile = "kernel init\nwait 2s\napi_call cuModuleLoadData 1ms\nkernel fill\nwait 1s\n";
    let slow = step.replace("kernel loss 20us", "kernel loss 50ms");
    let scenario = [
        compile,
        &repeat(5, &step),
        &slow,
        &repeat(4, &step),
        "kernel save\n",
    ];
    assert_eq!(Run::of(&scenario.concat()).outline(), "UCUussssossssT");
}

#[test]
fn a_trace_of_one_named_step_has_no_loop() {
    assert_steps(0, &block("range ProfilerStep", &training_step()));
    assert_steps(0, &block("range ProfilerStep", &request(2)));
    assert_steps(20, &block("range ProfilerStep", &request(20)));
    let whole_loop = repeat(20, &kernels("advect diffuse", "1ms"));
    assert_steps(20, &block("range time_step_loop", &whole_loop));
}

#[test]
fn work_that_does_not_repeat_has_no_steps() {
    let stages = "repeat 8\n  kernel stage{i} 300us\n  kernel reduce 20us\n  sync\n";
    let fills = repeat(3, "kernel fill 200us") + "kernel multiply 2ms\n";
    let casts = repeat(3, "kernel cast 20us\n");
    let one_pass = casts.clone() + "repeat 40\n  kernel layer{i} 1ms\n" + &casts;
    let mut random = StdRng::seed_from_u64(1);
    let mut any_kernel = |_| format!("kernel task{} 90us\n", random.random_range(0..20));
    let tasks: String = (0..2000).map(&mut any_kernel).collect();
    for scenario in [
        &kernels("lay_out escape count", "1ms"),
        stages,
        &fills,
        &one_pass,
        &tasks,
    ] {
        let run = Run::of(scenario);
        assert_eq!(run.outline(), "");
        assert!(
            run.rows(kernel::KIND)
                .all(|row| row.get(kernel::PHASE).is_none())
        );
    }
}
