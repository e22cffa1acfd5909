//! Makes cargo rebuild the crate when a folder that it embeds has changed. `include_dir!` does not
//! tell cargo what it read.

fn main() {
    for folder in ["../../sdk", "../../wit", "template"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
