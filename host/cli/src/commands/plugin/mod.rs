//! `cuhost plugin`.

mod build;
mod inspect;
mod list;
mod new;
mod saved_report;
mod test;

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "only one is ever made")]
pub enum Command {
    /// Make a folder with a working plugin and its test
    New(new::Args),
    /// Build a plugin's folder into NAME.wasm
    Build(build::Args),
    /// Run a plugin on its recordings and scenarios, and compare with its saved reports
    Test(test::Args),
    /// Show a plugin's options, subscription, interface version and imports
    Inspect(inspect::Args),
    /// List the built-in plugins, and those in CUHOST_PLUGIN_PATH
    List(list::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<u8> {
        match self {
            Command::New(args) => new::run(args),
            Command::Build(args) => build::run(args),
            Command::Test(args) => test::run(args),
            Command::Inspect(args) => inspect::run(args),
            Command::List(args) => list::run(args),
        }
    }
}
