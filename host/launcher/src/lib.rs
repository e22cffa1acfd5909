//! The rank that a launcher or scheduler gave a process, for the collector and the host alike.
//!
//! Launchers nest, as when `srun` starts one `torchrun` on each machine, and a process inherits the
//! variables of them all. Its rank is that of the innermost.

/// A process's place in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub rank: u32,
    /// How many ranks the job has, where the launcher says.
    pub size: Option<u32>,
}

/// The variables in which one launcher gives a process's rank, and the number of ranks.
struct Launcher {
    rank: &'static str,
    size: Option<&'static str>,
}

impl Launcher {
    const fn new(rank: &'static str, size: Option<&'static str>) -> Launcher {
        Launcher { rank, size }
    }

    fn place(&self, number_in: &impl Fn(&str) -> Option<u32>) -> Option<Place> {
        Some(Place {
            rank: number_in(self.rank)?,
            size: self.size.and_then(number_in),
        })
    }
}

/// Those that usually run inside another come first.
const LAUNCHERS: [Launcher; 4] = [
    Launcher::new("RANK", Some("WORLD_SIZE")),
    Launcher::new("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
    Launcher::new("PMI_RANK", Some("PMI_SIZE")),
    Launcher::new("MV2_COMM_WORLD_RANK", Some("MV2_COMM_WORLD_SIZE")),
];

/// These count only without any of those. A scheduler's size is that of the whole allocation,
/// whatever runs inside it.
const SCHEDULERS: [Launcher; 4] = [
    Launcher::new("PMIX_RANK", None),
    Launcher::new("PALS_RANKID", None),
    Launcher::new("FLUX_TASK_RANK", Some("FLUX_JOB_SIZE")),
    Launcher::new("SLURM_PROCID", Some("SLURM_NTASKS")),
];

/// Lightning starts a machine's other ranks itself, and gives them only a local rank. On the first
/// machine that is also the rank.
const LIGHTNING: Launcher = Launcher::new("LOCAL_RANK", Some("WORLD_SIZE"));

impl Place {
    pub fn of_this_process() -> Option<Place> {
        Place::of(&|variable| std::env::var(variable).ok()?.parse().ok())
    }

    fn of(number_in: &impl Fn(&str) -> Option<u32>) -> Option<Place> {
        let place_under = |launcher: &Launcher| launcher.place(number_in);
        let innermost = LAUNCHERS.iter().filter_map(place_under).reduce(inner_of);
        if innermost.is_some() {
            return innermost;
        }
        if number_in("NODE_RANK") == Some(0)
            && let Some(place) = place_under(&LIGHTNING)
        {
            return Some(place);
        }

        let mut places = SCHEDULERS.iter().filter_map(place_under);
        let first = places.next()?;
        // `srun --mpi=pmix` gives one rank under two names, and the size under the second.
        let same = places.find(|other| other.rank == first.rank);
        Some(Place {
            size: first.size.or(same.and_then(|same| same.size)),
            ..first
        })
    }
}

/// The inner of two launchers starts at least as many processes. That overrules their usual order,
/// as where Kubernetes gives each pod a `RANK`, and `mpirun` starts the ranks in it.
fn inner_of(usually_inner: Place, other: Place) -> Place {
    match usually_inner.size.zip(other.size) {
        Some((size, other_size)) if other_size > size => other,
        _ => usually_inner,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place_in(environment: &str) -> Option<(u32, Option<u32>)> {
        let number_in = |variable: &str| {
            let mut settings = environment.split(' ');
            let value =
                settings.find_map(|setting| setting.strip_prefix(variable)?.strip_prefix('='));
            value?.parse().ok()
        };
        Place::of(&number_in).map(|place| (place.rank, place.size))
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        let nestings = [
            // torchrun inside srun, and inside mpirun.
            "RANK=9 WORLD_SIZE=16 SLURM_PROCID=1 SLURM_NTASKS=2 PMIX_RANK=1",
            "RANK=9 WORLD_SIZE=16 OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=1",
            // mpirun inside a pod, and inside a larger allocation.
            "RANK=0 WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=9 OMPI_COMM_WORLD_SIZE=16",
            "OMPI_COMM_WORLD_RANK=9 OMPI_COMM_WORLD_SIZE=16 SLURM_PROCID=0 SLURM_NTASKS=64",
            // MPICH's mpiexec inside srun.
            "PMI_RANK=9 PMI_SIZE=16 PMIX_RANK=1 SLURM_PROCID=1 SLURM_NTASKS=2",
            "PMIX_RANK=9 SLURM_PROCID=9 SLURM_NTASKS=16",
            "FLUX_TASK_RANK=9 FLUX_JOB_SIZE=16 SLURM_PROCID=1 SLURM_NTASKS=2",
            "LOCAL_RANK=9 NODE_RANK=0 WORLD_SIZE=16 SLURM_PROCID=0 SLURM_NTASKS=1",
        ];
        for environment in nestings {
            assert_eq!(place_in(environment), Some((9, Some(16))), "{environment}");
        }
    }

    #[test]
    fn what_is_not_stated_is_not_guessed() {
        assert_eq!(
            place_in("RANK=first LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=16"),
            None
        );
        assert_eq!(place_in("PALS_RANKID=3"), Some((3, None)));
        assert_eq!(place_in("RANK=3 PMI_RANK=1 PMI_SIZE=2"), Some((3, None)));
    }
}
