//! `cuhost metrics`: lists and describes the hardware metrics that can be sampled.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cuhost_cupti::Search;
use cuhost_cupti::metrics::{Catalog, Metric, Profiler};
use cuhost_report::Stream;
use serde_json::{Value, json};
use wildmatch::WildMatch;

use crate::output::print;

const EXAMPLES: &str = "\
Examples:
  cuhost metrics 'dram__*'                              list some of this GPU's metrics
  cuhost metrics --chip GH100 sm__cycles_active         describe one and its suffixes, with no GPU
  cuhost metrics sm__cycles_active.avg dram__bytes.sum  check that these can be sampled together";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A glob lists the metrics that match, a name describes one, and names with suffixes are checked to fit in one
    /// pass [default: list all]
    #[arg(value_name = "METRIC")]
    names: Vec<String>,

    /// The chip, such as GH100, which this machine need not have [default: the first GPU's]
    #[arg(long)]
    chip: Option<String>,

    /// List the chips that CUPTI knows
    #[arg(long, conflicts_with_all = ["names", "chip"])]
    chips: bool,

    #[command(flatten)]
    common: CommonArgs,
}

/// The flags that `doctor` has too.
#[derive(clap::Args)]
pub struct CommonArgs {
    /// The libcupti to load, in place of a search
    #[arg(long, value_name = "PATH", env = "CUHOST_CUPTI")]
    cupti: Option<PathBuf>,

    /// The output's format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
}

impl CommonArgs {
    pub fn search(&self) -> Search {
        Search {
            explicit: self.cupti.clone(),
            cuhost: std::env::current_exe().ok(),
        }
    }

    pub fn print(&self, table: &str, json: &Value) -> Result<()> {
        match self.format {
            Format::Table => print(Stream::Stdout, table),
            Format::Json => print(Stream::Stdout, &format!("{json:#}\n")),
        }
    }
}

/// A metric, with its suffixes where it was asked for by its base name.
struct Entry {
    metric: Metric,
    suffixes: Option<Vec<String>>,
    detailed: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let profiler = Profiler::load_for_listing(&args.common.search())?;
    if args.chips {
        let chips = profiler.chips()?;
        args.common
            .print(&(chips.join("\n") + "\n"), &json!({ "chips": chips }))?;
        return Ok(0);
    }
    let chip = match args.chip {
        Some(chip) => chip,
        None => {
            let advice = "there is no GPU here, so name a chip with --chip; `cuhost metrics --chips` lists them";
            profiler.chip_of(profiler.devices()?.first().context(advice)?)?
        }
    };
    let catalog = Catalog::of(&profiler, &chip)?;
    let names = if args.names.is_empty() {
        vec!["*".into()]
    } else {
        args.names
    };
    let (entries, sampled) = look_up(&catalog, &names)?;
    let passes = if sampled.is_empty() {
        None
    } else {
        Some(catalog.passes(&sampled)?)
    };

    let mut table = describe(&entries);
    match passes {
        None => {}
        Some(..=1) => writeln!(
            table,
            "These fit in one pass on {}, so they can be sampled together.",
            catalog.chip()
        )?,
        Some(passes) => writeln!(
            table,
            "These need {passes} passes on {}; sampling has only one.",
            catalog.chip()
        )?,
    }
    let metrics: Vec<_> = entries.iter().map(to_json).collect();
    args.common.print(
        &table,
        &json!({ "chip": catalog.chip(), "passes": passes, "metrics": metrics }),
    )?;
    Ok(if passes > Some(1) {
        crate::CHECK_FAILED
    } else {
        0
    })
}

/// The metrics that the arguments name, and those arguments that have a suffix.
fn look_up(catalog: &Catalog, names: &[String]) -> Result<(Vec<Entry>, Vec<String>)> {
    let bases = catalog.names()?;
    let (mut entries, mut sampled) = (Vec::new(), Vec::new());
    for name in names {
        if name.contains(['*', '?']) {
            let (glob, before) = (WildMatch::new(name), entries.len());
            for base in bases.iter().filter(|base| glob.matches(base)) {
                entries.push(Entry {
                    metric: catalog.describe(base)?,
                    suffixes: None,
                    detailed: false,
                });
            }
            ensure!(
                entries.len() > before,
                "no metric of {} matches {name}",
                catalog.chip()
            );
        } else {
            let metric = catalog.describe(name)?;
            let suffixes = bases
                .contains(name)
                .then(|| catalog.suffixes(&metric))
                .transpose()?;
            sampled.extend(suffixes.is_none().then(|| name.clone()));
            entries.push(Entry {
                metric,
                suffixes,
                detailed: true,
            });
        }
    }
    Ok((entries, sampled))
}

fn describe(entries: &[Entry]) -> String {
    const WIDEST_NAME: usize = 60;
    let width = entries
        .iter()
        .map(|entry| entry.metric.name.len())
        .max()
        .unwrap_or(0)
        .min(WIDEST_NAME);
    let text = |Entry {
                    metric,
                    suffixes,
                    detailed,
                }: &Entry| {
        let (
            Metric {
                name,
                description,
                hardware_unit,
                dimension,
                ..
            },
            metric_type,
        ) = (metric, metric.metric_type.name());
        if !detailed {
            return format!("{name:width$}  {metric_type:10}  {description}\n");
        }
        let unit = if dimension.is_empty() {
            String::new()
        } else {
            format!(", in {dimension}")
        };
        let full_names: String = suffixes
            .iter()
            .flatten()
            .map(|suffix| format!("    {name}{suffix}\n"))
            .collect();
        format!(
            "{name}\n  {description}\n  a {metric_type} of the {hardware_unit}{unit}\n{full_names}"
        )
    };
    entries.iter().map(text).collect()
}

fn to_json(
    Entry {
        metric, suffixes, ..
    }: &Entry,
) -> Value {
    json!({
        "name": metric.name,
        "type": metric.metric_type.name(),
        "description": metric.description,
        "hardware_unit": metric.hardware_unit,
        "dimension": metric.dimension,
        "suffixes": suffixes,
    })
}
