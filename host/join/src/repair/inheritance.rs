//! Takes the modules of the main thread out of other threads' scopes, in recordings of release 0.1.0.
//!
//! That release let every thread inherit every range of the main thread, and did not record which ranges were those of
//! its PyTorch hook. Their names tell, once some range has shown that the run had the hook.

use cuhost_events::kinds::{copy, kernel, memset, scope};
use cuhost_events::{Batch, StringCache};

use super::Doubts;
use crate::Doubt;
use crate::kept::{Additions, set_column};
use crate::pytorch::names::{self, Author, BACKWARD};

#[derive(Clone, Copy)]
struct Name {
    author: Author,
    is_backward: bool,
    has_path: bool,
}

impl Name {
    fn of(text: &str) -> Name {
        Name {
            author: names::author_of(text),
            is_backward: text == BACKWARD,
            has_path: names::has_path(text),
        }
    }
}

/// What the ranges of one scope have in common, from the outermost to one row.
#[derive(Clone, Copy, Default)]
struct Chain {
    /// Whether it inherits a range whose name could be the hook's.
    is_suspect: bool,
    /// Whether the innermost such range could as well be the user's.
    is_uncertain: bool,
    /// Whether it lies in a backward pass, so that the thread is taken to be autograd's.
    is_in_backward: bool,
    has_own_range: bool,
}

#[derive(Default)]
pub(super) struct Inheritance {
    names: StringCache<Name>,
    has_hook: bool,
    /// How many of the stable strings have been searched for the hook's names.
    searched_strings: u32,
    /// The processes whose scopes were left with what may be modules, because the hook had yet to show itself.
    left: Doubts,
}

impl Inheritance {
    pub fn repair(&mut self, batch: &mut Batch, doubts: &mut Doubts) {
        self.names.begin_batch(&batch.strings);
        self.look_for_hook(batch, doubts);
        let Some(scopes) = batch.table(scope::KIND) else {
            return;
        };
        let inherited = scopes.column(scope::INHERITED.id);
        if !inherited.is_some_and(|data| data.values.bytes().contains(&1)) {
            return;
        }

        let (chains, suspects) = self.read_chains(batch);
        let is_wrong = |chain: &Chain| chain.is_suspect && !chain.is_in_backward;
        let is_wrong = Vec::from_iter(chains.iter().map(is_wrong));
        if !is_wrong.contains(&true) {
            return;
        }
        for row in scopes_of_work(batch).filter(|&row| is_wrong[row]) {
            let chain = chains[row];
            let process = scopes.get(scope::PROCESS, row).unwrap_or(0);
            let doubt = (process, Doubt::InheritedModules);
            if !self.has_hook {
                self.left.insert(doubt);
            } else if chain.is_uncertain && !chain.has_own_range {
                // A thread with a range of its own has said what its work is for. This one may serve the main thread.
                doubts.insert(doubt);
            }
        }
        if self.has_hook {
            leave_out(batch, &suspects, &is_wrong);
        }
    }

    fn look_for_hook(&mut self, batch: &Batch, doubts: &mut Doubts) {
        if self.has_hook {
            return;
        }
        let count = batch.strings.stable_count();
        let mut new_texts = (self.searched_strings..count).filter_map(|id| batch.strings.get(id));
        self.has_hook = new_texts.any(|text| names::proves_hook(&text));
        self.searched_strings = count;
        if self.has_hook {
            doubts.append(&mut self.left);
        }
    }

    /// For each row, its chain, and whether the row itself is an inherited range that could be the hook's.
    fn read_chains(&mut self, batch: &Batch) -> (Vec<Chain>, Vec<bool>) {
        let mut chains: Vec<Chain> = Vec::new();
        let mut suspects = Vec::new();
        for row in batch.each_row(scope::KIND) {
            let text = row.get(scope::NAME).unwrap_or(0);
            let name = *self.names.get(&batch.strings, text, Name::of);
            let is_inherited = row.get(scope::INHERITED) == Some(1);
            let is_default_domain = row.get(scope::DOMAIN) == Some(0);
            let is_suspect = is_inherited && is_default_domain && name.author != Author::User;

            let parent = row.get(scope::PARENT);
            let mut chain = parent.map_or(Chain::default(), |parent| chains[parent as usize]);
            chain.is_in_backward |= name.is_backward;
            chain.has_own_range |= !is_inherited;
            if is_suspect {
                chain.is_suspect = true;
                chain.is_uncertain = name.author == Author::HookOrUser && !name.has_path;
            }
            chains.push(chain);
            suspects.push(is_suspect);
        }
        (chains, suspects)
    }
}

/// The scope row of each kernel, copy and memset that has one.
fn scopes_of_work(batch: &Batch) -> impl Iterator<Item = usize> {
    let links = [kernel::SCOPE, copy::SCOPE, memset::SCOPE].into_iter();
    let rows = links.flat_map(|link| {
        batch
            .each_row(link.id.kind)
            .filter_map(move |row| row.get(link))
    });
    rows.map(|row| row as usize)
}

/// Points the events that have a wrong scope to a copy of it without the suspect rows.
fn leave_out(batch: &mut Batch, suspects: &[bool], is_wrong: &[bool]) {
    let Some(scopes) = batch.table(scope::KIND) else {
        return;
    };
    let parent_of = |row| scopes.get(scope::PARENT, row).map(|parent| parent as usize);
    // A scope comes after its parent, so one pass backwards reaches every depth.
    let mut is_needed = is_wrong.to_vec();
    for row in (0..scopes.rows()).rev() {
        if let Some(parent) = parent_of(row) {
            is_needed[parent] |= is_needed[row];
        }
    }
    let mut additions = Additions::to(batch);
    let mut copies: Vec<Option<u32>> = vec![None; scopes.rows()];
    for row in (0..scopes.rows()).filter(|&row| is_needed[row]) {
        let outer = parent_of(row).and_then(|parent| copies[parent]);
        copies[row] = if suspects[row] {
            outer
        } else {
            Some(additions.moved_row(scopes, row, outer))
        };
    }

    let relink = |link: Option<u64>| match link {
        Some(scope) if is_wrong[scope as usize] => copies[scope as usize].map(u64::from),
        link => link,
    };
    for table in batch
        .tables_mut()
        .filter(|table| table.kind() != scope::KIND)
    {
        for column in table.kind().columns().filter(|id| id.links_to_a_scope()) {
            if let Some(links) = table.column(column) {
                let relinked = Vec::from_iter((0..table.rows()).map(|row| relink(links.bits(row))));
                set_column(table, column, relinked);
            }
        }
    }
    additions.finish(batch);
}
