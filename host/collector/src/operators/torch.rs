//! PyTorch's `RecordFunction` callbacks, on which its own profilers are built.
//!
//! They are C++ and have no stable interface. The hook knows the layout of each version. Before that is
//! trusted, the hook has it read some known arguments in a way that can't fault.

use std::ffi::{c_char, c_void};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use bytemuck::Pod;

use super::values::{Arguments, Layout, Memory};
use super::{ARE_WANTED, nodes, try_recall, with_state};
use crate::ffi::{c_bytes, guarded};

/// A process that runs this many operators with no launch is compiling, or computing on the CPU.
const MOST_OPERATORS_BETWEEN_LAUNCHES: u32 = 4096;

/// The values of `at::RecordScope`.
const OPERATORS: usize = 0;
const NODES: usize = 1;
const SCOPES: usize = 10;

const ACCUMULATION: &[u8] = b"torch::autograd::AccumulateGrad";

/// Where both kinds of smart pointer count an object's owners, in the block to which their last word leads.
const OWNER_COUNT: usize = 8;
/// The engine's task and its guard each own the running node.
const LEAST_OWNERS: u32 = 2;

pub type Record = *const c_void;
type EndCallback = extern "C" fn(record: Record, context: *mut c_void);

/// Room for a smart pointer. C++ returns that through a hidden pointer, as C does a struct of this size.
#[repr(C)]
struct NodePointer([MaybeUninit<*mut u8>; 3]);

#[derive(Clone, Copy, PartialEq)]
pub enum RunningNode {
    None,
    /// A forward operator made it.
    Numbered(i64),
    /// It accumulates a gradient, or can't be read.
    Other,
}

/// `at::RecordFunctionCallback`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Callback {
    start: extern "C" fn(),
    end: EndCallback,
    sampling_probability: f64,
    scopes: [bool; SCOPES],
    needs_inputs: bool,
    needs_outputs: bool,
    needs_ids: bool,
}

/// A callback that is removed while it is off. PyTorch copies even a disabled one for each of autograd's nodes.
struct Switchable {
    callback: Callback,
    /// PyTorch's handle, or 0 while it is off.
    handle: AtomicU64,
}

impl Switchable {
    fn new(scope: usize, start: extern "C" fn(), end: EndCallback) -> Switchable {
        let callback = Callback {
            start,
            end,
            sampling_probability: 1.0,
            scopes: std::array::from_fn(|index| index == scope),
            needs_inputs: scope == OPERATORS,
            needs_outputs: false,
            needs_ids: false,
        };
        let handle = AtomicU64::new(0);
        Switchable { callback, handle }
    }

    /// No two threads may switch one callback at once.
    fn switch(&self, on: bool, functions: &Functions) {
        let handle = self.handle.load(Relaxed);
        // SAFETY: both functions take PyTorch's lock for its callbacks, and a call under way has its own copy of
        // them. The handle is PyTorch's own, and this library is never unloaded.
        unsafe {
            if on && handle == 0 {
                let handle = (functions.add_callback)(self.callback);
                self.handle.store(handle, Relaxed);
            } else if !on && handle != 0 {
                self.handle.store(0, Relaxed);
                (functions.remove_callback)(handle);
            }
        }
    }
}

/// Functions of libtorch. `cuhost_shapes.py` restates the fields.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Functions {
    add_callback: unsafe extern "C" fn(callback: Callback) -> u64,
    remove_callback: unsafe extern "C" fn(handle: u64),
    name: unsafe extern "C" fn(record: Record) -> *const c_char,
    next_node: unsafe extern "C" fn() -> u64,
    running_node: unsafe extern "C" fn() -> NodePointer,
}

pub struct Torch {
    functions: Functions,
    layout: Layout,
    /// The callbacks that are on while operators are observed.
    observers: [Switchable; 2],
    /// The callback that reports autograd's nodes.
    node_follower: Switchable,
}

static TORCH: OnceLock<Torch> = OnceLock::new();
static IS_OBSERVING: AtomicBool = AtomicBool::new(false);
/// How many times observation has begun.
static PERIOD: AtomicU32 = AtomicU32::new(0);
/// How many operators have begun since the last launch.
static OPERATOR_COUNT: AtomicU32 = AtomicU32::new(0);

#[inline]
pub fn installed() -> Option<&'static Torch> {
    TORCH.get()
}

pub fn take_operator_count() -> u32 {
    OPERATOR_COUNT.swap(0, Relaxed)
}

pub fn is_observing() -> bool {
    IS_OBSERVING.load(Relaxed)
}

pub fn period() -> u32 {
    PERIOD.load(Relaxed)
}

/// Turns the callbacks on or off for all threads. The caller holds the recall's lock.
#[inline]
pub fn observe(is_wanted: bool) {
    if is_wanted != is_observing() {
        switch(is_wanted);
    }
}

#[cold]
fn switch(on: bool) {
    let Some(torch) = TORCH.get() else {
        return;
    };
    PERIOD.fetch_add(on.into(), Relaxed);
    IS_OBSERVING.store(on, Relaxed);
    for observer in &torch.observers {
        observer.switch(on, &torch.functions);
    }
}

impl Torch {
    pub fn follow_nodes(&self, on: bool) {
        self.node_follower.switch(on, &self.functions);
    }

    pub fn follows_nodes(&self) -> bool {
        self.node_follower.handle.load(Relaxed) != 0
    }

    /// The number that the calling thread's next autograd node will get.
    pub fn next_node(&self) -> u64 {
        // SAFETY: the function only reads a counter of the thread.
        unsafe { (self.functions.next_node)() }
    }

    /// The node that autograd's engine is running on the calling thread.
    pub fn running_node(&self) -> RunningNode {
        let Some(last_word) = self.layout.node_pointer_words.checked_sub(1) else {
            return RunningNode::Other;
        };
        // SAFETY: the function takes no lock, and returns a smart pointer that is as long as the layout says.
        let (node, block) = unsafe {
            let NodePointer(words) = (self.functions.running_node)();
            (words[0].assume_init(), words[last_word].assume_init())
        };
        if node.is_null() {
            return RunningNode::None;
        }
        // SAFETY: the pointer owns the node until its count is given back. The engine's guard still owns the node
        // then, so that is all that the pointer's destructor would do.
        let (number, other_owners) = unsafe {
            let number = node.add(self.layout.node_number).cast::<i64>().read();
            let owners = AtomicU32::from_ptr(block.add(OWNER_COUNT).cast());
            (number, owners.fetch_sub(1, Relaxed) - 1)
        };
        // With fewer owners, a change of the count would also concern the node's Python object.
        if number < 0 || other_owners < LEAST_OWNERS {
            return RunningNode::Other;
        }
        RunningNode::Numbered(number)
    }

    /// # Safety
    /// `record` is that of a running callback.
    unsafe fn name_of<'r>(&self, record: Record) -> Option<&'r [u8]> {
        // SAFETY: the record keeps its name alive.
        unsafe { c_bytes((self.functions.name)(record)) }
    }

    /// Returns a node's number, or `None` for the node that accumulates a gradient.
    ///
    /// # Safety
    /// `record` is that of a running callback, and the layout has been checked.
    pub unsafe fn node_number(&self, record: Record) -> Option<i64> {
        let number: i64 = Trusted.read(record.addr() + self.layout.sequence_number())?;
        // SAFETY: the caller's promise is the same.
        let is_accumulation = number < 0 && unsafe { self.name_of(record) } == Some(ACCUMULATION);
        (!is_accumulation).then_some(number)
    }
}

/// Defines a start callback, which gives `$handler` the record.
///
/// It must return an empty `std::unique_ptr`, which C++ does through a hidden pointer. Rust has no type of
/// one word that is returned so.
macro_rules! start_callback {
    ($name:ident, $handler:path) => {
        #[cfg(target_arch = "x86_64")]
        #[unsafe(naked)]
        extern "C" fn $name() {
            std::arch::naked_asm!(
                "endbr64",
                "mov qword ptr [rdi], 0",
                "push rdi",
                "mov rdi, rsi",
                "call {handler}",
                "pop rax",
                "ret",
                handler = sym $handler,
            )
        }

        #[cfg(target_arch = "aarch64")]
        #[unsafe(naked)]
        extern "C" fn $name() {
            std::arch::naked_asm!("hint #34", "str xzr, [x8]", "b {handler}", handler = sym $handler)
        }
    };
}

start_callback!(start_operator, begin_operator);
start_callback!(start_node, begin_node);
start_callback!(start_followed_node, nodes::on_start);

extern "C" fn begin_operator(record: Record) {
    guarded(|| {
        let torch = TORCH.get()?;
        if !ARE_WANTED.load(Relaxed) {
            return read_for_the_check(torch, record);
        }
        let arguments = Arguments {
            layout: &torch.layout,
            memory: &Trusted,
        };
        begin(torch, record, |out| {
            let start = out.len();
            if arguments.write(record.addr(), out).is_none() {
                out.truncate(start);
            }
        })
    });
}

extern "C" fn begin_node(record: Record) {
    guarded(|| {
        with_state(|state| state.trail.note_node());
        begin(TORCH.get()?, record, |_| {})
    });
}

fn begin(torch: &Torch, record: Record, write_arguments: impl FnOnce(&mut Vec<u8>)) -> Option<()> {
    // SAFETY: the record is that of a running callback.
    let name = unsafe { torch.name_of(record) }?;
    if OPERATOR_COUNT.fetch_add(1, Relaxed) >= MOST_OPERATORS_BETWEEN_LAUNCHES {
        take_operator_count();
        try_recall(|recall| recall.give_up());
    }
    let address = record.addr();
    with_state(|state| state.calls.begin(address, period(), name, write_arguments))
}

extern "C" fn end(record: Record, _context: *mut c_void) {
    guarded(|| with_state(|state| state.calls.end(record.addr())));
}

/// Reads with no check. It is used only once the layout has proved right.
struct Trusted;

impl Memory for Trusted {
    #[inline]
    fn read<T: Pod>(&self, address: usize) -> Option<T> {
        // SAFETY: the address follows, by a layout that has been checked, from a running callback's record.
        Some(unsafe { (address as *const T).read_unaligned() })
    }
}

/// `/proc/self/mem`, which gives an error for a wrong address.
impl Memory for File {
    fn read<T: Pod>(&self, address: usize) -> Option<T> {
        let mut value = T::zeroed();
        let bytes = bytemuck::bytes_of_mut(&mut value);
        self.read_exact_at(bytes, address as u64).ok()?;
        Some(value)
    }
}

/// Keeps the arguments of the first operator since the last [`cuhost_arguments_were`].
fn read_for_the_check(torch: &Torch, record: Record) -> Option<()> {
    let arguments = Arguments {
        layout: &torch.layout,
        memory: &File::open("/proc/self/mem").ok()?,
    };
    with_state(|state| {
        if state.text.is_empty() {
            arguments.write(record.addr(), &mut state.text);
        }
    })
}

/// Installs the callbacks, for the check alone.
///
/// # Safety
/// The functions are those of a version of PyTorch whose callbacks are a [`Callback`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuhost_begin_operator_check(functions: &Functions, layout: &Layout) {
    guarded(|| {
        let torch = TORCH.get_or_init(|| Torch {
            functions: *functions,
            layout: *layout,
            observers: [
                Switchable::new(OPERATORS, start_operator, end),
                Switchable::new(NODES, start_node, end),
            ],
            node_follower: Switchable::new(NODES, start_followed_node, nodes::on_end),
        });
        for observer in &torch.observers {
            observer.switch(true, &torch.functions);
        }
    });
}

/// Whether the arguments of the thread's first operator since the last call were read as `expected`.
///
/// # Safety
/// `expected` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuhost_arguments_were(expected: *const c_char) -> bool {
    guarded(|| {
        let read = with_state(|state| std::mem::take(&mut state.text));
        // SAFETY: the caller promises a C string.
        read.as_deref() == unsafe { c_bytes(expected) }
    })
}

/// Turns the callbacks off until a launch needs them, or for good if the check has failed.
#[unsafe(no_mangle)]
pub extern "C" fn cuhost_end_operator_check(has_passed: bool) {
    guarded(|| {
        switch(false);
        ARE_WANTED.store(has_passed, Relaxed);
    });
}
