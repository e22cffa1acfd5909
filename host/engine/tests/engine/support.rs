//! Runs the engine on made-up files, and reads its reports.

use std::path::Path;
use std::sync::{LazyLock, Mutex};

use cuhost_engine::{
    Catalog, Engine, LiveListener, Merge, Options, Passage, PluginChoice, Report, Windows,
};
use cuhost_events::Batch;
use cuhost_report::Cell;
use cuhost_test_batches::save;
use tempfile::TempDir;

/// Runs `kernel_stats`.
pub static ENGINE: LazyLock<Engine> =
    LazyLock::new(|| engine_with(PluginChoice::new("kernel_stats")));

pub fn engine_with(plugin: PluginChoice) -> Engine {
    let cache_dir = Some(Path::new(env!("CARGO_TARGET_TMPDIR")).join("compiled"));
    let catalog = Catalog {
        cache_dir,
        search_path: Vec::new(),
        ..Catalog::default()
    };
    Engine::new(&catalog, &[plugin]).unwrap()
}

/// Keeps the reports of a live run's windows.
#[derive(Default)]
pub struct Heard {
    pub reports: Mutex<Vec<Report>>,
    /// While a test holds this, no report can be delivered.
    pub delivery: Mutex<()>,
}

impl LiveListener for Heard {
    fn window_closed(&self, report: &Report) {
        let _delivering = self.delivery.lock().unwrap();
        self.reports.lock().unwrap().push(report.clone());
    }

    fn warn(&self, message: &str) {
        panic!("{message}");
    }
}

pub fn merge_of(files: &[impl AsRef<[u8]>], reported: Windows) -> (TempDir, Merge) {
    let (folder, paths) = save(files, "cuhost");
    let sources = cuhost_engine::open(&paths).unwrap();
    (folder, Merge::new(sources, reported).unwrap())
}

/// The batches that plugins would get.
pub fn drain(merge: &mut Merge) -> Vec<Batch> {
    let mut batches = Vec::new();
    while let Some(passage) = merge.next_passage() {
        if let Passage::Batch(batch) = passage {
            batches.push(batch);
        }
    }
    batches
}

pub fn replay(files: &[impl AsRef<[u8]>], window: Option<u32>) -> anyhow::Result<Report> {
    let (_folder, paths) = save(files, "cuhost");
    ENGINE.replay(
        cuhost_engine::open(&paths)?,
        &Options {
            window,
            ..Options::default()
        },
    )
}

/// The launches that `kernel_stats` counted.
pub fn kernels(report: &Report) -> u64 {
    let Some(table) = report.plugins[0].tables.first() else {
        return 0;
    };
    let column = table
        .columns
        .iter()
        .position(|column| column.name == "calls")
        .unwrap();
    let count = |row: &Vec<Cell>| match row[column] {
        Cell::Integer(count) => count as u64,
        _ => panic!("a count is an integer"),
    };
    table.rows.iter().map(count).sum()
}
