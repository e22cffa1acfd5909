//! Says where in the user's program a finding is.

use crate::groups::Group;
use crate::places::Places;
use crate::problem::Problem;

/// The range and the line in which most of a problem's cost falls.
pub struct Whereabouts<'a> {
    pub range: Option<&'a str>,
    pub line: Option<&'a str>,
    /// The end of a sentence that names them, such as ", at train.py:9".
    pub clause: String,
}

impl<'a> Whereabouts<'a> {
    pub fn of(problem: Problem, group: &Group, places: &'a Places) -> Whereabouts<'a> {
        let gap = &group.cost.longest_gap;
        let main_range = group.main_range(places);
        let main_line = group.heaviest(|call| call.place.line);
        let line_after = gap.after.place.line.filter(|_| problem.is_a_range());
        let range = places.range_name(main_range.value);
        let line = places
            .functions_and_lines
            .text(main_line.value.or(line_after));
        let line_before = places.functions_and_lines.text(gap.before.place.line);

        let mut clause = String::new();
        if let Some(range) = range
            && !problem.is_a_range()
        {
            clause += &format!(", {}in `{range}`", group.qualifier(main_range.weight));
        }
        match (line_before, line) {
            // The host's code between two CUDA calls is not seen, so only its bounds are known.
            (Some(before), Some(line)) if problem.lies_between_calls() && before != line => {
                clause += &format!(", after {before} and before the CUDA call at {line}");
            }
            (_, Some(line)) if problem.is_a_range() => {
                clause += &format!(", before the CUDA call at {line}")
            }
            (_, Some(line)) => {
                clause += &format!(", {}at {line}", group.qualifier(main_line.weight))
            }
            (_, None) => {}
        }
        if clause.is_empty() {
            clause = by_kernel(problem, group, places).unwrap_or_default();
        }
        Whereabouts {
            range,
            line,
            clause,
        }
    }
}

/// In a program with no ranges or lines, only a kernel's name says where to look.
fn by_kernel(problem: Problem, group: &Group, places: &Places) -> Option<String> {
    if problem == Problem::SmallGrid {
        let kernel = group.heaviest(|call| call.kernel).value;
        return Some(format!(": `{}`", places.short_kernel_name(kernel)?));
    }
    // Launch overhead lies before every kernel.
    if problem.is_launch_overhead() {
        return None;
    }
    let gap = &group.cost.longest_gap;
    match places.short_kernel_name(gap.after.kernel) {
        Some(kernel) => Some(format!(", before the kernel `{kernel}`")),
        None => Some(format!(
            ", after the kernel `{}`",
            places.short_kernel_name(gap.before.kernel)?
        )),
    }
}
