//! The blocks of memory that are allocated now, and which of them a release frees.

use std::collections::{BTreeMap, HashMap};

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

/// Where a block is. The fields' order puts the blocks that share an address side by side.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    process: u64,
    address: u64,
    device: Option<u64>,
}

#[derive(Default)]
pub struct LiveBlocks {
    mapped: BTreeMap<Place, Block>,
    /// Those with no address, oldest first.
    unmapped: HashMap<Owner, Vec<Block>>,
    count: usize,
}

impl LiveBlocks {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Adds a block, whose place must be free.
    pub fn insert(&mut self, block: Block) {
        match block.place() {
            Some(place) => {
                self.mapped.insert(place, block);
            }
            None => self.unmapped.entry(block.owner()).or_default().push(block),
        }
        self.count += 1;
    }

    /// Removes and returns the block that is in the place of a new one.
    pub fn make_room_for(&mut self, block: &Block) -> Option<Block> {
        let replaced = self.mapped.remove(&block.place()?)?;
        self.count -= 1;
        Some(replaced)
    }

    /// Removes and returns the blocks that a release frees. Memory that was allocated unseen frees none.
    pub fn release(&mut self, released: &Block) -> Vec<Block> {
        let freed = match released.place() {
            Some(place) => Vec::from_iter(self.take_mapped(place)),
            None => match self.unmapped.get_mut(&released.owner()) {
                Some(pieces) => take_pieces(pieces, released.bytes),
                None => Vec::new(),
            },
        };
        self.count -= freed.len();
        freed
    }

    /// A program may free memory while another GPU is current, so the device only chooses among blocks.
    fn take_mapped(&mut self, place: Place) -> Option<Block> {
        if let Some(block) = self.mapped.remove(&place) {
            return Some(block);
        }
        let on_device = |device| Place { device, ..place };
        let mut at_address = self
            .mapped
            .range(on_device(None)..=on_device(Some(u64::MAX)));
        let (&found, _) = at_address.next()?;
        self.mapped.remove(&found)
    }
}

impl Block {
    fn place(&self) -> Option<Place> {
        Some(Place {
            process: self.process,
            address: self.address?,
            device: self.device,
        })
    }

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
