//! `cuhost metrics`: lists and describes the hardware metrics that can be sampled.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use cuhost_cupti::metrics::{Catalog, Metric, Profiler};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use crate::exit_status;
use crate::flags::cupti::CuptiFlags;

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
    cupti: CuptiFlags,
}

/// A longer name does not widen the listing's first column.
const WIDEST_NAME: usize = 60;

struct Entry {
    metric: Metric,
    asked_by: AskedBy,
}

enum AskedBy {
    Glob,
    BaseName {
        suffixes: Vec<String>,
    },
    /// A name with its suffix, which is what can be sampled.
    FullName(String),
}

pub fn run(args: Args) -> Result<u8> {
    let profiler = Profiler::load_for_listing(&args.cupti.search())?;
    if args.chips {
        let chips = profiler.chips()?;
        let table = chips.join("\n") + "\n";
        args.cupti.print(&table, &json!({ "chips": chips }))?;
        return Ok(exit_status::SUCCESS);
    }

    let chip = match args.chip {
        Some(chip) => chip,
        None => first_chip(&profiler)?,
    };
    let catalog = Catalog::of(&profiler, &chip)?;
    let mut names = args.names;
    if names.is_empty() {
        names.push("*".into());
    }
    let entries = look_up(&catalog, &names)?;
    let passes = passes(&catalog, &entries)?;

    let chip = catalog.chip();
    let mut table = describe(&entries)?;
    match passes {
        None => {}
        Some(..=1) => writeln!(
            table,
            "These fit in one pass on {chip}, so they can be sampled together."
        )?,
        Some(passes) => writeln!(
            table,
            "These need {passes} passes on {chip}; sampling has only one."
        )?,
    }
    let metrics: Vec<Value> = entries.iter().map(to_json).collect();
    let json = json!({ "chip": chip, "passes": passes, "metrics": metrics });
    args.cupti.print(&table, &json)?;
    Ok(exit_status::of_check(
        passes.is_none_or(|passes| passes <= 1),
    ))
}

fn first_chip(profiler: &Profiler) -> Result<String> {
    let devices = profiler.devices()?;
    let first = devices.first().context(
        "there is no GPU here, so name a chip with --chip; `cuhost metrics --chips` lists them",
    )?;
    Ok(profiler.chip_of(first)?)
}

fn look_up(catalog: &Catalog, names: &[String]) -> Result<Vec<Entry>> {
    let bases = catalog.names()?;
    let mut entries = Vec::new();
    for name in names {
        if name.contains(['*', '?']) {
            let glob = WildMatch::new(name);
            let matches: Vec<&String> = bases.iter().filter(|base| glob.matches(base)).collect();
            ensure!(
                !matches.is_empty(),
                "no metric of {} matches {name}",
                catalog.chip()
            );
            for base in matches {
                entries.push(Entry {
                    metric: catalog.describe(base)?,
                    asked_by: AskedBy::Glob,
                });
            }
            continue;
        }
        let metric = catalog.describe(name)?;
        let asked_by = if bases.contains(name) {
            AskedBy::BaseName {
                suffixes: catalog.suffixes(&metric)?,
            }
        } else {
            AskedBy::FullName(name.clone())
        };
        entries.push(Entry { metric, asked_by });
    }
    Ok(entries)
}

/// How many passes the metrics with full names take together, if there are any.
fn passes(catalog: &Catalog, entries: &[Entry]) -> Result<Option<usize>> {
    let mut sampled = Vec::new();
    for entry in entries {
        if let AskedBy::FullName(name) = &entry.asked_by {
            sampled.push(name.clone());
        }
    }
    if sampled.is_empty() {
        return Ok(None);
    }
    Ok(Some(catalog.passes(&sampled)?))
}

fn describe(entries: &[Entry]) -> Result<String> {
    let longest_name = entries.iter().map(|entry| entry.metric.name.len()).max();
    let width = longest_name.unwrap_or(0).min(WIDEST_NAME);
    let mut text = String::new();
    for Entry { metric, asked_by } in entries {
        let Metric {
            name, description, ..
        } = metric;
        let metric_type = metric.metric_type.name();
        if matches!(asked_by, AskedBy::Glob) {
            writeln!(text, "{name:width$}  {metric_type:10}  {description}")?;
            continue;
        }
        writeln!(text, "{name}\n  {description}")?;
        write!(text, "  a {metric_type} of the {}", metric.hardware_unit)?;
        if !metric.dimension.is_empty() {
            write!(text, ", in {}", metric.dimension)?;
        }
        writeln!(text)?;
        if let AskedBy::BaseName { suffixes } = asked_by {
            for suffix in suffixes {
                writeln!(text, "    {name}{suffix}")?;
            }
        }
    }
    Ok(text)
}

fn to_json(Entry { metric, asked_by }: &Entry) -> Value {
    let suffixes = match asked_by {
        AskedBy::BaseName { suffixes } => Some(suffixes),
        AskedBy::Glob | AskedBy::FullName(_) => None,
    };
    json!({
        "name": metric.name,
        "type": metric.metric_type.name(),
        "description": metric.description,
        "hardware_unit": metric.hardware_unit,
        "dimension": metric.dimension,
        "suffixes": suffixes,
    })
}
