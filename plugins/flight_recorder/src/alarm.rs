//! The things that go wrong.

pub struct Alarm {
    pub trigger: Trigger,
    /// An alarm about the whole app has none.
    pub process: Option<u64>,
    pub time: u64,
}

pub enum Trigger {
    SlowRange(SlowRange),
    /// A running kernel failed. CUDA reports that from whichever call comes later.
    Fault(FailedCall, &'static str),
    /// A call failed for any other reason.
    Error(FailedCall),
    Stall,
    Death {
        reason: String,
    },
}

pub struct SlowRange {
    pub name: String,
    pub ns: u64,
    pub median_ns: u64,
}

pub struct FailedCall {
    pub function: String,
    pub error: u32,
    pub line: Option<String>,
}

impl Trigger {
    pub fn of_call(call: FailedCall) -> Trigger {
        match fault_meaning(call.error) {
            Some(meaning) => Trigger::Fault(call, meaning),
            None => Trigger::Error(call),
        }
    }

    /// Its name in findings and file names.
    pub fn code(&self) -> &'static str {
        match self {
            Trigger::SlowRange(_) => "slow_range",
            Trigger::Fault(..) => "fault",
            Trigger::Error(_) => "cuda_error",
            Trigger::Stall => "stall",
            Trigger::Death { .. } => "death",
        }
    }
}

/// The errors that a running kernel causes. The driver and the runtime number them alike.
fn fault_meaning(error: u32) -> Option<&'static str> {
    let meaning = match error {
        214 => "an uncorrectable ECC error",
        220 => "an uncorrectable NVLink error",
        700 => "an illegal address",
        702 => "a launch timeout",
        710 => "a device-side assert",
        714 => "a stack error",
        715 => "an illegal instruction",
        716 => "a misaligned address",
        717 => "an invalid address space",
        718 => "an invalid program counter",
        719 => "a launch failure",
        _ => return None,
    };
    Some(meaning)
}
