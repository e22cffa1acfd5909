//! What must hold for any file in another tool's format.

use std::path::Path;

use cuhost_events::Projection;
use cuhost_events::kinds::{kernel, range};

/// The file is refused, or reads whole, with nothing that ends before it starts.
pub fn check(path: &Path) {
    let Ok(sources) = cuhost_import::open(&[path]) else {
        return;
    };
    for mut source in sources {
        while let Some(batch) = source.next_batch(&Projection::everything()).unwrap() {
            for row in batch.each_row(kernel::KIND) {
                assert!(row.get(kernel::START) <= row.get(kernel::END));
                assert!(row.text(kernel::NAME).is_some());
            }
            for row in batch.each_row(range::KIND) {
                assert!(row.get(range::START) <= row.get(range::END));
            }
        }
    }
}
