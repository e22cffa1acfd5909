//! What a filter keeps of a batch.

/// What a filter passes on to the plugins after it. If no method is called, every row passes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// Each filtered kind with its mask, which has a byte for each row: 1 to keep it, 0 to drop it.
    pub rows: Vec<(String, Vec<u8>)>,
    /// A mask over the batch's scopes.
    pub scopes: Option<Vec<u8>>,
}

impl Selection {
    /// Keeps the rows of `kind` for which `keep` gives true, whatever their scope. Give one value
    /// for each row.
    pub fn keep_rows(&mut self, kind: impl AsRef<str>, keep: impl IntoIterator<Item = bool>) {
        self.rows.push((kind.as_ref().into(), mask(keep)));
    }

    /// In every kind, keeps only what is inside a kept scope, at any depth. Give one value for each
    /// of `batch.scopes()`.
    pub fn keep_scopes(&mut self, keep: impl IntoIterator<Item = bool>) {
        self.scopes = Some(mask(keep));
    }
}

fn mask(keep: impl IntoIterator<Item = bool>) -> Vec<u8> {
    keep.into_iter().map(u8::from).collect()
}
