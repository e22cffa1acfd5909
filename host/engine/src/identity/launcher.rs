//! What launchers and schedulers tell a process of its job.

use std::env;

use anyhow::Result;
use cuhost_events::RunHeader;
use cuhost_launcher::Place;

/// The variables that name a job, or one launch of it.
const JOB_ID_VARIABLES: [&str; 6] = [
    "TORCHELASTIC_RUN_ID",
    "PMIX_NAMESPACE",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "PBS_JOBID",
    "LSB_JOBID",
];

/// Gives the header of a new recording its id, and this process's place in its job.
pub(crate) fn stamp(header: &mut RunHeader) -> Result<()> {
    let mut id = [0; 16];
    getrandom::fill(&mut id)?;
    header.id = Some(format!("{:032x}", u128::from_be_bytes(id)));

    if let Some(place) = Place::of_this_process() {
        header.rank = Some(place.rank);
        header.job_size = place.size;
    }
    for name in JOB_ID_VARIABLES {
        if let Ok(value) = env::var(name) {
            header.job_ids.insert(name.into(), value);
        }
    }
    Ok(())
}
