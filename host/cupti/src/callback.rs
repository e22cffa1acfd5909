//! What CUPTI passes to a subscriber. These structs are the same in every supported version.

use std::ffi::{c_char, c_void};

/// A `CUpti_CallbackFunc`. The type of `data` follows from `domain`.
pub type Callback =
    unsafe extern "C" fn(userdata: *mut c_void, domain: u32, id: u32, data: *const c_void);

/// The domain whose data is [`ApiData`].
pub const DRIVER: u32 = 1;
/// The domain whose data is [`ApiData`].
pub const RUNTIME: u32 = 2;
/// The domain whose data is [`ResourceData`].
pub const RESOURCE: u32 = 3;
/// The domain whose data is [`SyncData`].
pub const SYNCHRONIZE: u32 = 4;
/// The domain of NVTX calls. The collector serves NVTX itself, and only borrows the number.
pub const NVTX: u32 = 5;
/// The domain whose data is [`StateData`], from CUPTI 12.2.
pub const STATE: u32 = 6;

/// The state domain's id for an error that ends CUPTI. The others are 2 (error) and 3 (warning).
pub const STATE_FATAL: u32 = 1;
/// The only other site is the exit.
pub const SITE_ENTER: u32 = 0;
pub const STREAM_SYNCHRONIZED: u32 = 1;
pub const CONTEXT_SYNCHRONIZED: u32 = 2;

/// A `CUpti_CallbackData`.
#[repr(C)]
pub struct ApiData {
    pub site: u32,
    pub function_name: *const c_char,
    pub parameters: *const c_void,
    /// Valid at exit only.
    pub return_value: *mut c_void,
    /// Valid for kernel launches only.
    pub symbol_name: *const c_char,
    pub context: *mut c_void,
    pub context_id: u32,
    /// One word that the subscriber may carry from enter to exit.
    pub correlation_data: *mut u64,
    pub correlation_id: u32,
}

/// A `CUpti_ResourceData`.
#[repr(C)]
pub struct ResourceData {
    pub context: *mut c_void,
    /// Valid for stream callbacks only.
    pub stream: *mut c_void,
    /// See [`module`](Self::module) and [`graph`](Self::graph).
    pub descriptor: *mut c_void,
}

/// # Safety
/// For each of these, `self` is the data of a running callback with this id.
#[allow(clippy::missing_safety_doc)]
impl ResourceData {
    pub unsafe fn module(&self, id: u32) -> Option<&ModuleData> {
        if !resource::is_module(id) {
            return None;
        }
        // SAFETY: the id gives the descriptor's type.
        unsafe { self.descriptor.cast::<ModuleData>().as_ref() }
    }

    pub unsafe fn graph(&self, id: u32) -> Option<&GraphData> {
        if !resource::is_graph(id) {
            return None;
        }
        // SAFETY: the id gives the descriptor's type.
        unsafe { self.descriptor.cast::<GraphData>().as_ref() }
    }
}

/// A `CUpti_ModuleResourceData`.
#[repr(C)]
pub struct ModuleData {
    pub module_id: u32,
    pub cubin_size: usize,
    pub cubin: *const c_char,
}

/// A `CUpti_GraphData`.
#[repr(C)]
pub struct GraphData {
    pub graph: *mut c_void,
    pub original_graph: *mut c_void,
    pub node: *mut c_void,
    pub original_node: *mut c_void,
    pub node_type: u32,
    pub dependency: *mut c_void,
    pub graph_exec: *mut c_void,
}

/// A `CUpti_SynchronizeData`.
#[repr(C)]
pub struct SyncData {
    pub context: *mut c_void,
    pub stream: *mut c_void,
}

/// A `CUpti_StateData`.
#[repr(C)]
pub struct StateData {
    pub result: u32,
    /// May be null.
    pub message: *const c_char,
}

macro_rules! resource_ids {
    ($($constant:ident = $id:literal $name:literal,)*) => {
        /// The ids of the resource domain, named as in C without `CUPTI_CBID_RESOURCE_`.
        pub mod resource {
            $(pub const $constant: u32 = $id;)*

            pub const ALL: &[u32] = &[$($constant),*];

            pub fn is_module(id: u32) -> bool {
                matches!(id, MODULE_LOADED..=MODULE_PROFILED)
            }

            pub fn is_graph(id: u32) -> bool {
                matches!(id, GRAPH_CREATED..=GRAPHNODE_CLONED)
                    || matches!(id, GRAPH_NODE_UPDATED | GRAPH_NODE_SET_PARAMS)
            }

            /// Returns whether the callback sets [`GraphData::node`](super::GraphData::node).
            pub fn has_node(id: u32) -> bool {
                matches!(id, GRAPHNODE_CREATED..=GRAPHNODE_DEPENDENCY_DESTROY_STARTING)
                    || id == GRAPHNODE_CLONED
            }

            pub fn has_stream(id: u32) -> bool {
                matches!(id, STREAM_CREATED | STREAM_DESTROY_STARTING)
            }
        }

        /// What the `resource_callback` kind calls an id.
        pub fn resource_name(id: u32) -> Option<&'static str> {
            match id {
                $($id => Some($name),)*
                _ => None,
            }
        }
    };
}

resource_ids! {
    CONTEXT_CREATED = 1 "context_created",
    CONTEXT_DESTROY_STARTING = 2 "context_destroy_starting",
    STREAM_CREATED = 3 "stream_created",
    STREAM_DESTROY_STARTING = 4 "stream_destroy_starting",
    CU_INIT_FINISHED = 5 "cu_init_finished",
    MODULE_LOADED = 6 "module_loaded",
    MODULE_UNLOAD_STARTING = 7 "module_unload_starting",
    MODULE_PROFILED = 8 "module_profiled",
    GRAPH_CREATED = 9 "graph_created",
    GRAPH_DESTROY_STARTING = 10 "graph_destroy_starting",
    GRAPH_CLONED = 11 "graph_cloned",
    GRAPHNODE_CREATE_STARTING = 12 "graph_node_create_starting",
    GRAPHNODE_CREATED = 13 "graph_node_created",
    GRAPHNODE_DESTROY_STARTING = 14 "graph_node_destroy_starting",
    GRAPHNODE_DEPENDENCY_CREATED = 15 "graph_node_dependency_created",
    GRAPHNODE_DEPENDENCY_DESTROY_STARTING = 16 "graph_node_dependency_destroy_starting",
    GRAPHEXEC_CREATE_STARTING = 17 "graph_exec_create_starting",
    GRAPHEXEC_CREATED = 18 "graph_exec_created",
    GRAPHEXEC_DESTROY_STARTING = 19 "graph_exec_destroy_starting",
    GRAPHNODE_CLONED = 20 "graph_node_cloned",
    STREAM_ATTRIBUTE_CHANGED = 21 "stream_attribute_changed",
    GRAPH_NODE_UPDATED = 22 "graph_node_updated",
    GRAPH_NODE_SET_PARAMS = 23 "graph_node_set_params",
    LOGICAL_ENDPOINT_CREATED = 24 "logical_endpoint_created",
    LOGICAL_ENDPOINT_DESTROYED = 25 "logical_endpoint_destroyed",
}
