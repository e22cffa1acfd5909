//! Where each column of the schema comes from, for one kind of record in one version of CUPTI.

use cuhost_cupti::api::Domain;
use cuhost_cupti::{ActivityKind, Field, Layout, Version};
use cuhost_events::kinds::{api_activity, copy, decompression, graph_trace, kernel, memset, scope};
use cuhost_events::{ColumnId, ColumnType, KindId};
use cuhost_wire::message::{Attached, work};

use crate::plan::Plan;

/// A number in a record, or in a struct that the record points to.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub pointer: Option<Field>,
    pub field: Field,
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Number(Member),
    Flag(Member),
    Time(Field),
    /// One end of a span that counts only where both ends make sense.
    Span {
        start: Field,
        end: Field,
        is_end: bool,
    },
    Text(Field),
    Demangled(Field),
    Array(Field),
    /// The API domain of the record's kind, and the function with this callback id.
    Domain(Domain),
    Function(Domain, Field),
    Process,
    /// A device by NVIDIA's number, and a context or stream likewise.
    Device(Field),
    WithinProcess(Field),
    Launch,
    LaunchCall,
    LaunchThread,
    LaunchTime,
    Line,
    Scope,
    CaptureScope(Field),
}

/// The CUPTI and the driver of a process, which together decide what its records hold.
#[derive(Clone, Copy, Debug)]
pub struct Versions {
    pub cupti: Version,
    pub driver: u32,
}

impl Versions {
    pub fn of(attached: &Attached) -> Versions {
        Versions {
            cupti: Version(attached.cupti_version),
            driver: attached.driver_version,
        }
    }

    fn layout(self, activity: ActivityKind) -> Option<Layout> {
        Layout::of(activity, self.cupti).map(|layout| layout.on_driver(self.driver))
    }
}

/// How to read one kind of activity record.
#[derive(Debug)]
pub struct Decoding {
    pub kind: KindId,
    pub layout: Layout,
    /// The correlation id, where the kind is joined to a launch, and the wire's `work` value of that launch.
    pub join: Option<(Field, u8)>,
    /// Whether it is work on the GPU, which must have a launch.
    pub is_work: bool,
    /// The columns to fill.
    pub columns: Vec<(ColumnId, Source)>,
}

impl Decoding {
    /// `None` where the run doesn't collect `activity`, or its CUPTI lacks it.
    pub fn new(activity: ActivityKind, versions: Versions, plan: &Plan) -> Option<Decoding> {
        let kind =
            KindId::all().find(|&kind| plan.activities_of(kind).any(|other| other == activity))?;
        let layout = versions.layout(activity)?;
        let work = match kind {
            kernel::KIND => work::KERNEL,
            copy::KIND => work::COPY,
            memset::KIND => work::MEMSET,
            graph_trace::KIND => work::GRAPH,
            decompression::KIND => work::OTHER,
            _ => work::NONE,
        };
        let is_joined = kind
            .columns()
            .any(|column| column.schema().ty == ColumnType::Row(scope::KIND));
        let join = layout
            .field("correlationId")
            .filter(|_| is_joined)
            .map(|field| (field, work as u8));
        let wanted = kind.columns().filter(|&column| plan.projection.has(column));
        let filled = wanted.filter(|column| plan.missing_flag(&column.to_string()).is_none());
        let columns = filled
            .filter_map(|column| Some((column, source(column, &layout, join.is_some())?)))
            .collect();
        Some(Decoding {
            kind,
            layout,
            join,
            is_work: work <= work::GRAPH,
            columns,
        })
    }
}

fn source(column: ColumnId, layout: &Layout, is_joined: bool) -> Option<Source> {
    let schema = column.schema();
    let field_of = |name| layout.field(column.kind.column(name)?.schema().cupti?);
    let domain = if layout.kind == ActivityKind::DRIVER {
        Domain::Driver
    } else {
        Domain::Runtime
    };
    let Some(name) = schema.cupti else {
        return Some(match schema.name {
            "process" => Source::Process,
            "domain" if column.kind == api_activity::KIND => Source::Domain(domain),
            "name" if column.kind == api_activity::KIND => {
                Source::Function(domain, field_of("callback_id")?)
            }
            "name" => Source::Demangled(field_of("symbol")?),
            "capture_scope" => Source::CaptureScope(field_of("graph_node_id")?),
            _ if !is_joined => return None,
            "launch" => Source::Launch,
            "launch_call" => Source::LaunchCall,
            "launch_thread" => Source::LaunchThread,
            "launch_time" => Source::LaunchTime,
            "line" => Source::Line,
            "scope" => Source::Scope,
            _ => return None,
        });
    };
    let field = layout.field(name)?;
    let member = Member {
        pointer: name
            .split_once("->")
            .and_then(|(pointer, _)| layout.field(pointer)),
        field,
    };

    let span = field_of("start").zip(field_of("end"));
    Some(match (schema.ty, span) {
        (ColumnType::Timestamp, Some((start, end))) if field == start || field == end => {
            Source::Span {
                start,
                end,
                is_end: field == end,
            }
        }
        (ColumnType::Timestamp, _) => Source::Time(field),
        (ColumnType::String, _) if field.count > 1 => Source::Array(field),
        (ColumnType::String, _) => Source::Text(field),
        (ColumnType::Id("device"), _) => Source::Device(field),
        (ColumnType::Id(_), _) => Source::WithinProcess(field),
        (ColumnType::Bool, _) => Source::Flag(member),
        _ => Source::Number(member),
    })
}

/// The subscribed kinds and wanted columns that stay empty under `versions`, each with the reason.
pub fn gaps(versions: Versions, plan: &Plan) -> Vec<(String, String)> {
    let version = versions.cupti;
    let mut gaps = Vec::new();
    let without_flag = |subject: &str| {
        plan.missing_flag(subject)
            .map(|flag| format!("it needs {flag}"))
    };
    for kind in plan
        .subscribed()
        .filter(|kind| !kind.schema().cupti.is_empty())
    {
        let layouts = Vec::from_iter(
            plan.activities_of(kind)
                .filter_map(|activity| versions.layout(activity)),
        );
        if layouts.is_empty() {
            if kind == graph_trace::KIND && plan.delivers(kernel::KIND) {
                // Nothing is missing: the graphs' work comes node by node.
                continue;
            }
            let first = plan
                .activities_of(kind)
                .filter_map(ActivityKind::first_version)
                .min();
            let too_old = first
                .map(|first| format!("it needs CUPTI {first}, and this process has {version}"));
            gaps.extend(
                without_flag(kind.name())
                    .or(too_old)
                    .map(|reason| (kind.name().into(), reason)),
            );
            continue;
        }
        for column in kind.columns().filter(|&column| plan.projection.has(column)) {
            let Some(field) = column.schema().cupti else {
                continue;
            };
            let subject = column.to_string();
            let is_absent = layouts.iter().all(|layout| layout.field(field).is_none());
            let too_old = is_absent.then(|| {
                format!("CUPTI {version} on this driver does not record it; newer ones do")
            });
            gaps.extend(
                too_old
                    .or(without_flag(&subject))
                    .map(|reason| (subject, reason)),
            );
        }
    }
    gaps
}
