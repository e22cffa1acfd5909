//! `cuhost plugin build`: from a project's source to a component. Each language has a module, whose
//! `build` returns the component's bytes.

mod c;
mod component;
mod js;
mod python;
mod rust;

use anyhow::Result;

use crate::{Download, Language, Project, files};

/// Every SDK targets the larger of the WIT's two worlds. A plugin says at run time whether it is a
/// filter.
const WORLD: &str = "filter-plugin";

/// Writes [`Project::wasm`]. A build that fails leaves the previous one in place.
///
/// `on_download` is called first if the language's compiler has yet to be downloaded.
pub fn build(project: &Project, on_download: impl FnOnce(&Download)) -> Result<()> {
    let folder = &project.folder;
    let language = project.language()?;
    tracing::debug!(%language, folder = %folder.display(), "building a plugin");
    let component = match language {
        Language::Rust => rust::build(folder)?,
        Language::Python => python::build(folder, on_download)?,
        Language::Js => js::build(folder, on_download)?,
        Language::C => c::build(folder, on_download)?,
    };
    files::write(&project.wasm(), &component)
}
