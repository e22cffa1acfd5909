//! The trait that a plugin implements, and the macro that exports it.

use crate::{Batch, Manifest, Report, Selection, Setup};

/// An error stops the plugin, and the user sees its text.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A plugin. cuhost makes one with `Default`, and calls its methods in the order given here.
#[allow(unused_variables)]
pub trait Plugin: Default + 'static {
    /// Declares options. The plugin's name, version and summary come from its `Cargo.toml`.
    fn describe(manifest: &mut Manifest) {}

    /// Reads options and subscribes to events, before the app starts.
    fn start(&mut self, setup: &mut Setup) -> Result;

    /// Takes in a batch. In a live run this is called at least every 250 ms, even with no rows.
    fn on_batch(&mut self, batch: &Batch) -> Result {
        Ok(())
    }

    /// Chooses what later plugins get of the batch that `on_batch` has just seen. It is called only
    /// for a [filter](Manifest::filter).
    fn select(&mut self, batch: &Batch, keep: &mut Selection) -> Result {
        Ok(())
    }

    /// Is called once, after the last batch.
    fn finish(&mut self) -> Result {
        Ok(())
    }

    /// Builds the whole report anew. Live views need it too, so it can be called at any time after
    /// `start`.
    fn report(&self, report: &mut Report) {}
}

/// Makes a [`Plugin`] the one that this crate's `.wasm` exports.
///
/// The SDK holds the WIT's exports, but cannot name a type of the crate that depends on it. This
/// macro therefore defines one function, `cuhost_new_plugin`, which the linker connects to the SDK.
/// It makes the plugin, and names it after the package in `Cargo.toml`.
#[macro_export]
macro_rules! export {
    ($plugin:ty) => {
        #[cfg(target_arch = "wasm32")]
        #[unsafe(no_mangle)]
        fn cuhost_new_plugin() -> $crate::wasm::Exported {
            $crate::wasm::Exported::new::<$plugin>($crate::wasm::Identity {
                name: env!("CARGO_PKG_NAME"),
                version: env!("CARGO_PKG_VERSION"),
                about: env!("CARGO_PKG_DESCRIPTION"),
            })
        }

        // Without this use, a native build would warn that the plugin is dead code.
        #[cfg(not(target_arch = "wasm32"))]
        const _: fn() -> $plugin = <$plugin>::default;
    };
}
