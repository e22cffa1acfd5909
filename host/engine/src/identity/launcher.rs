//! What launchers and schedulers tell a process of its job.

use std::env;

use anyhow::Result;
use cuhost_events::RunHeader;

/// The variables in which one launcher gives a process's rank, and the number of ranks.
struct Launcher {
    rank: &'static str,
    size: &'static str,
}

/// In order of preference, since torchrun may run under MPI or Slurm, and MPI under Slurm.
const LAUNCHERS: [Launcher; 5] = [
    Launcher {
        rank: "RANK",
        size: "WORLD_SIZE",
    },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
    },
    Launcher {
        rank: "PMI_RANK",
        size: "PMI_SIZE",
    },
    Launcher {
        rank: "MV2_COMM_WORLD_RANK",
        size: "MV2_COMM_WORLD_SIZE",
    },
    Launcher {
        rank: "SLURM_PROCID",
        size: "SLURM_NTASKS",
    },
];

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

    for launcher in LAUNCHERS {
        if let Some(rank) = number_in(launcher.rank) {
            header.rank = Some(rank);
            header.job_size = number_in(launcher.size);
            break;
        }
    }
    for name in JOB_ID_VARIABLES {
        if let Ok(value) = env::var(name) {
            header.job_ids.insert(name.into(), value);
        }
    }
    Ok(())
}

fn number_in(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.parse().ok()
}
