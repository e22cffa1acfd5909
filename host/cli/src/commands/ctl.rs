//! `cuhost ctl`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<u8> {
    anyhow::bail!("this command is not built yet")
}
