//! The blocks of memory that are allocated now, and which of them a release frees.

use std::collections::HashMap;

use cuhost_sdk::events::MemoryKind;

#[derive(Clone, Copy)]
pub struct Block {
    pub process: u64,
    /// Host memory has none.
    pub device: Option<u64>,
    pub memory: MemoryKind,
    /// Physical memory that is mapped later has none. A graph's memory nodes get theirs that way, in equal pieces.
    pub address: Option<u64>,
    pub bytes: u64,
    /// The number of the innermost range's name.
    pub range: Option<usize>,
    /// Whether the driver took it for graphs' memory nodes. It keeps that for later replays, so it is no leak.
    pub is_graph_pool: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct Owner {
    process: u64,
    device: Option<u64>,
}

#[derive(Default)]
pub struct LiveBlocks {
    /// By process and address.
    mapped: HashMap<(u64, u64), Block>,
    /// Those with no address, oldest first.
    unmapped: HashMap<Owner, Vec<Block>>,
    count: usize,
}

impl LiveBlocks {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Adds a block, whose address must be free.
    pub fn insert(&mut self, block: Block) {
        match block.address {
            Some(address) => {
                self.mapped.insert((block.process, address), block);
            }
            None => self.unmapped.entry(block.owner()).or_default().push(block),
        }
        self.count += 1;
    }

    /// Removes and returns the blocks that a release frees. Memory that was allocated unseen frees none.
    pub fn release(&mut self, released: &Block) -> Vec<Block> {
        let freed = match released.address {
            Some(address) => Vec::from_iter(self.mapped.remove(&(released.process, address))),
            None => match self.unmapped.get_mut(&released.owner()) {
                Some(pieces) => take_pieces(pieces, released.bytes),
                None => Vec::new(),
            },
        };
        self.count -= freed.len();
        freed
    }
}

impl Block {
    fn owner(&self) -> Owner {
        Owner {
            process: self.process,
            device: self.device,
        }
    }
}

/// Only its size tells what a release frees: the newest piece of that size, or else the newest pieces that fit in it.
fn take_pieces(pieces: &mut Vec<Block>, bytes: u64) -> Vec<Block> {
    if let Some(place) = pieces.iter().rposition(|piece| piece.bytes == bytes) {
        return vec![pieces.remove(place)];
    }
    let mut taken = Vec::new();
    let mut left = bytes;
    while let Some(piece) = pieces.pop_if(|piece| piece.bytes <= left) {
        left -= piece.bytes;
        taken.push(piece);
    }
    taken
}
