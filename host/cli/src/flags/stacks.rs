//! The flags for sampling stacks.

use cuhost_capture::StackOptions;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Stacks")]
pub struct StackFlags {
    /// Sample the Python and native stacks of the app's threads, in all its processes
    #[arg(long)]
    stacks: bool,

    /// As --stacks, with this many samples of each thread in a second, from 1 to 1000 [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    stack_rate: Option<u32>,

    /// As --stacks, with the stack of every launch too, and not only of some
    #[arg(long)]
    launch_stacks: bool,

    /// Sample no stacks, even for `explain` or a plugin that asks for them
    #[arg(long, conflicts_with_all = ["stacks", "stack_rate", "launch_stacks"])]
    pub no_stacks: bool,
}

impl StackFlags {
    pub fn asks_for_stacks(&self) -> bool {
        self.stacks || self.stack_rate.is_some() || self.launch_stacks
    }

    /// `are_implied` says whether the command or a plugin wants stacks where no flag speaks of them.
    pub fn options(&self, are_implied: bool) -> Option<StackOptions> {
        let usual = StackOptions::default();
        let options = StackOptions {
            rate: self.stack_rate.unwrap_or(usual.rate),
            thins_out: !self.asks_for_stacks(),
            of_all_launches: self.launch_stacks,
        };
        let is_wanted = self.asks_for_stacks() || (are_implied && !self.no_stacks);
        is_wanted.then_some(options)
    }
}
