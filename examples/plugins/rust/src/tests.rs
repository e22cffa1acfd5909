//! `cargo test` runs the plugin natively. `cuhost plugin test` runs the real `.wasm`.

use cuhost_sdk::prelude::*;
use cuhost_sdk::testing::{Harness, TestBatch};

#[test]
fn an_untimed_kernel_is_counted() -> Result {
    let mut batch = TestBatch::default();
    batch.push(
        Kind::Kernel,
        [
            ("name", "tick".into()),
            ("start", 100.into()),
            ("end", 900.into()),
        ],
    );
    batch.push(Kind::Kernel, [("name", "tick".into())]);
    let mut harness = Harness::<crate::Summary>::start(&[])?;
    harness.feed(&batch)?;
    assert_eq!(
        harness.finish()?.tables[0].rows,
        [cells!["tick", 2_u64, 800_u64]]
    );
    Ok(())
}
