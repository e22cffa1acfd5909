//! `cuhost plugin new`.

use std::path::PathBuf;

use cuhost_scaffold::Language;

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's name, and the folder to make
    name: PathBuf,

    /// The language to write it in
    #[arg(long, value_enum, default_value = "rust")]
    lang: crate::flags::language::LanguageFlag,
}

pub fn run(args: Args) -> anyhow::Result<u8> {
    let language = Language::from(args.lang);
    let project = cuhost_scaffold::create(&args.name, language)?;
    let (folder, source, name) = (args.name.display(), language.source_file(), project.name);
    eprintln!(
        "Made {folder}, a {} plugin. Its code is in {source}. Next:\n",
        language
    );
    eprintln!("  cd {folder}\n  cuhost plugin build\n  cuhost plugin test");
    eprintln!("  cuhost replay tests/saxpy.cuhost --plugin {name}.wasm");
    Ok(0)
}
