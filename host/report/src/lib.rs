//! Reports for the terminal, JSON, CSV, Markdown, HTML and Prometheus.

mod model;

pub use model::*;
