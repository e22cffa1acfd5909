//! What the kinds of GPU work have in common, so that one function can read them all.

use crate::Text;
use crate::events::{self, Kernel, Phase, Scope};

/// A kernel, copy, memset or whole graph run. Each method reads the row's column of the same name.
pub trait GpuWork<'a>: Copy {
    fn process(self) -> u64;
    fn device(self) -> u64;
    fn device_index(self) -> u32;
    fn stream(self) -> u64;
    fn stream_id(self) -> u32;
    fn start(self) -> Option<u64>;
    fn end(self) -> Option<u64>;
    fn correlation_id(self) -> u32;
    fn launch(self) -> Option<u64>;
    fn launch_call(self) -> Option<Text<'a>>;
    fn launch_thread(self) -> Option<u32>;
    fn launch_time(self) -> Option<u64>;
    fn line(self) -> Option<Text<'a>>;
    fn scope(self) -> Option<Scope<'a>>;
    fn graph_id(self) -> Option<u32>;
    fn step(self) -> Option<u64>;
    fn phase(self) -> Option<Phase>;
}

macro_rules! impl_gpu_work {
    ($($row:ident)*) => {$(
        impl<'a> GpuWork<'a> for events::$row<'a> {
            impl_gpu_work! {
                @forward $row
                process: u64,
                device: u64,
                device_index: u32,
                stream: u64,
                stream_id: u32,
                start: Option<u64>,
                end: Option<u64>,
                correlation_id: u32,
                launch: Option<u64>,
                launch_call: Option<Text<'a>>,
                launch_thread: Option<u32>,
                launch_time: Option<u64>,
                line: Option<Text<'a>>,
                scope: Option<Scope<'a>>,
                graph_id: Option<u32>,
                step: Option<u64>,
                phase: Option<Phase>,
            }
        }
    )*};
    (@forward $row:ident $($column:ident: $value:ty,)*) => {$(
        #[inline]
        fn $column(self) -> $value {
            // A graph run always has a `graph_id`, which `into` makes optional like the others'.
            events::$row::$column(self).into()
        }
    )*};
}
impl_gpu_work!(Kernel MemoryCopy Memset GraphTrace);

/// The ranges that a kernel belongs to: those open at its launch and, in a graph, those open at its capture.
#[derive(Clone, Copy)]
pub struct EnclosingRanges<'a> {
    launched_in: Option<Scope<'a>>,
    captured_in: Option<Scope<'a>>,
}

impl<'a> EnclosingRanges<'a> {
    /// The ranges around the launch, innermost first, and then those around the capture.
    ///
    /// A name can come twice, where a range is nested in itself or was open at both times.
    pub fn iter(self) -> impl Iterator<Item = Scope<'a>> {
        let innermost = [self.launched_in, self.captured_in];
        innermost.into_iter().flatten().flat_map(Scope::outwards)
    }

    /// Kernels of one batch that have the same key have the same ranges, so these need walking only once.
    #[inline]
    pub fn key(self) -> [Option<usize>; 2] {
        [
            self.launched_in.map(Scope::row),
            self.captured_in.map(Scope::row),
        ]
    }
}

impl<'a> Kernel<'a> {
    /// Every range that this kernel belongs to, at any depth.
    #[inline]
    pub fn enclosing_ranges(self) -> EnclosingRanges<'a> {
        EnclosingRanges {
            launched_in: self.scope(),
            captured_in: self.capture_scope(),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Batch;
    use crate::events::Kind;
    use crate::testing::TestBatch;

    #[test]
    fn a_graph_kernel_is_in_the_ranges_of_its_launch_and_of_its_capture() {
        let mut rows = TestBatch::default();
        let step = rows.push(Kind::Scope, [("name", "step".into())]);
        let replay = [("name", "replay".into()), ("parent", step.into())];
        let replay = rows.push(Kind::Scope, replay);
        let layer = rows.push(Kind::Scope, [("name", "layer".into())]);
        let scopes = [("scope", replay.into()), ("capture_scope", layer.into())];
        rows.push(Kind::Kernel, scopes);
        rows.push(Kind::Kernel, [("scope", replay.into())]);

        let batch = Batch::new(rows);
        let [in_graph, direct] = [0, 1].map(|row| batch.kernels().get(row).unwrap());
        let ranges = in_graph.enclosing_ranges();
        let names = Vec::from_iter(ranges.iter().map(|scope| scope.name().as_str()));
        assert_eq!(names, ["replay", "step", "layer"]);
        assert_ne!(ranges.key(), direct.enclosing_ranges().key());
    }
}
