use std::time::Duration;

use super::*;

const OPERATORS_A_LAUNCH: u32 = 10;
const LAUNCH_TIME: Duration = Duration::from_micros(50);

/// A launch-bound program, and what it has been told of its launches.
struct Program {
    recall: Recall,
    now: Instant,
    observed: u64,
}

impl Program {
    fn new() -> Program {
        let now = Instant::now();
        Program {
            recall: Recall::new(now),
            now,
            observed: 0,
        }
    }

    /// Returns the description that the launch is given.
    fn launch(&mut self, key: u64, truth: &str) -> Option<String> {
        self.now += LAUNCH_TIME;
        let observation = Observation {
            description: truth.as_bytes(),
            own_bytes: truth.len(),
            name: b"\"mm\"",
            begins_call: true,
            operators: OPERATORS_A_LAUNCH,
        };
        let sighting = Sighting {
            key,
            kernel: 1,
            is_captured: false,
            observation: self.recall.is_observing().then_some(observation),
        };
        self.observed += u64::from(sighting.observation.is_some());
        let known = self.recall.see(&sighting, || self.now)?;
        let text = &self.recall.texts[known.description.0 as usize];
        Some(String::from_utf8_lossy(text).into())
    }

    /// Returns how many of the launches were described rightly. None may be described wrongly.
    fn step(&mut self, keys: impl IntoIterator<Item = u64>, truth: impl Fn(u64) -> String) -> u64 {
        let mut right = 0;
        for key in keys {
            let truth = truth(key);
            match self.launch(key, &truth).as_deref() {
                None | Some("{\"name\":\"mm\"}") => {}
                Some(told) => {
                    assert_eq!(told, truth);
                    right += 1;
                }
            }
        }
        right
    }
}

#[test]
fn a_steady_loop_is_observed_for_three_steps_and_known_from_then_on() {
    let mut program = Program::new();
    let right = Vec::from_iter((0..50).map(|_| program.step(0..400, |key| key.to_string())));
    assert_eq!(right[0], 399);
    assert!(right[1..].iter().all(|&count| count == 400));
    assert!(program.observed <= 3 * 400, "{}", program.observed);
}

#[test]
fn a_first_step_that_differs_does_not_keep_the_loop_observed() {
    let mut program = Program::new();
    program.step(0..400, |_| "first".into());
    for _ in 0..50 {
        program.step(0..400, |key| key.to_string());
    }
    assert!(program.observed <= 3 * 400, "{}", program.observed);
}

#[test]
fn a_launch_that_comes_seldom_is_observed_in_the_end() {
    let mut program = Program::new();
    let mut right = 0;
    for _ in 0..4 {
        for _ in 0..20 {
            program.step(0..100, |key| key.to_string());
        }
        right = program.step([1000], |_| "logging".into());
    }
    assert_eq!(right, 1);
}

#[test]
fn shapes_that_change_under_one_key_are_never_reused_and_keep_to_the_budget() {
    let mut program = Program::new();
    let (steps, launches) = (1000, 300);
    for step in 0..steps {
        program.step(0..launches, |key| format!("{key} of {step}"));
    }
    let seconds = (LAUNCH_TIME * (steps * launches) as u32).as_secs_f64();
    let operators = (program.observed * u64::from(OPERATORS_A_LAUNCH)) as f64;
    let allowed = BUDGET_OPERATORS + seconds * OPERATORS_A_SECOND;
    assert!((allowed * 0.8..allowed * 1.01).contains(&operators));
}

#[test]
fn keys_that_never_come_again_level_off() {
    let mut program = Program::new();
    program.step(0..3 * MAX_KEYS as u64, |_| "shape".into());
    assert!(program.recall.places.len() <= MAX_KEYS);
}

#[test]
fn a_process_that_has_launched_nothing_is_not_observed() {
    let mut program = Program::new();
    program.recall.enter(1, Instant::now);
    assert!(!program.recall.is_observing());
}
