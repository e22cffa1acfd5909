//! Shortens names, C++ kernel names above all, so that different names stay different.

use std::collections::BTreeMap;

use cuhost_sdk::{plain_signature, short_kernel_name, short_kernel_names};
use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

use crate::text::fingerprint;

/// How often a group of look-alikes is split at its first difference before it gets fingerprints.
const SPLITS: usize = 3;

/// A function's name gives way to its template arguments until it is this narrow.
const NARROWEST_FUNCTION: usize = 12;

const PATH_SEPARATORS: [char; 2] = ['.', '/'];

/// The cells that `#` and a fingerprint take.
const TAG_WIDTH: usize = 7;

/// Each name in at most `width` terminal cells. From 8 cells up, different names give different results.
///
/// Names are first fitted one by one. Those that then look alike are shown from the
/// place where they differ, and any that still look alike get a fingerprint. A name that fits is
/// never changed.
pub(crate) fn shorten(names: &[impl AsRef<str>], width: usize) -> Vec<String> {
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    let shortest = short_kernel_names(&names);
    let shortest: BTreeMap<&str, String> = names.iter().copied().zip(shortest).collect();
    let mut shown: BTreeMap<&str, String> = BTreeMap::new();
    for name in &names {
        shown.insert(name, fit(name, &shortest[name], width));
    }
    for _ in 0..SPLITS {
        for group in look_alikes(&shown) {
            let forms: Vec<&str> = group.iter().map(|name| shortest[name].as_str()).collect();
            for (name, told_apart) in group.iter().zip(tell_apart(&forms, width)) {
                if name.width() > width {
                    shown.insert(name, told_apart);
                }
            }
        }
    }
    for name in look_alikes(&shown).concat() {
        shown.insert(name, tagged(name, width));
    }
    names.iter().map(|name| shown[name].clone()).collect()
}

/// The fullest form of a name that fits. For a C++ kernel, `shortest` has only what tells it apart.
fn fit(name: &str, shortest: &str, width: usize) -> String {
    let simple = simplify(name, width);
    if simple.width() <= width {
        return simple;
    }
    if shortest != name {
        return cut_template(shortest, width);
    }
    let is_path = name.matches(PATH_SEPARATORS).count() >= 2;
    if is_path {
        cut_path(name, width)
    } else {
        cut(name, width)
    }
}

/// Many kernels share a template, so its arguments say more than the end of its name.
fn cut_template(name: &str, width: usize) -> String {
    let (function, arguments) = name.split_at(function_name(name).len());
    let room = width.saturating_sub(arguments.width());
    let function = cut(function, room.max(NARROWEST_FUNCTION));
    cut(&format!("{function}{arguments}"), width)
}

/// Keeps the end of a module's or file's path, and any label before it: `Linear: …layers.3.mlp.up_proj`.
fn cut_path(name: &str, width: usize) -> String {
    let label = match name.split_once(": ") {
        Some((label, _)) if label.width() <= width / 2 => format!("{label}: "),
        _ => String::new(),
    };
    let room = width.saturating_sub(label.width() + 1);
    let (mut end, _) = name.unicode_truncate_start(room);
    let starts_within_a_part = !name[..name.len() - end.len()].ends_with(PATH_SEPARATORS);
    if starts_within_a_part && let Some((_, whole_parts)) = end.split_once(PATH_SEPARATORS) {
        end = whole_parts;
    }
    cut(&format!("{label}…{end}"), width)
}

/// The name in at most `width` cells, ending in a fingerprint of the whole where it had to be shortened.
pub(crate) fn tagged(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.to_owned();
    }
    let room = width.saturating_sub(TAG_WIDTH);
    let start = cut(&simplify(name, room), room);
    cut(&format!("{start}#{}", fingerprint(name)), width)
}

/// The groups of different names that would be shown as the same text.
fn look_alikes<'a>(short: &BTreeMap<&'a str, String>) -> Vec<Vec<&'a str>> {
    let mut groups: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (name, shown) in short {
        groups.entry(shown).or_default().push(name);
    }
    groups
        .into_values()
        .filter(|group| group.len() > 1)
        .collect()
}

/// Shows the start of each name, then the place where the names first differ.
fn tell_apart(names: &[&str], width: usize) -> Vec<String> {
    let shared = names.iter().map(|name| shared_prefix(names[0], name)).min();
    let prefix = &names[0][..shared.unwrap_or(0)];

    // Back up to the start of the word that differs, unless that would push the difference out of sight.
    let word = &prefix[prefix.trim_end_matches(is_word).len()..];
    let (visible_word, _) = word.unicode_truncate_start(width / 4);
    let tail_start = prefix.len() - visible_word.len();
    let least_head_room = function_name(prefix)
        .width()
        .clamp(width / 4, width * 2 / 5);

    let mut shown = Vec::new();
    for name in names {
        let (whole_head, tail) = name.split_at(tail_start);
        let spare_room = width.saturating_sub(tail.width() + 1);
        let (head, _) = whole_head.unicode_truncate(least_head_room.max(spare_room));
        let ellipsis = if head == whole_head { "" } else { "…" };
        shown.push(cut(&format!("{head}{ellipsis}{tail}"), width));
    }
    shown
}

/// The length in bytes of the start that two names share.
fn shared_prefix(one: &str, other: &str) -> usize {
    one.chars()
        .zip(other.chars())
        .take_while(|(a, b)| a == b)
        .map(|(a, _)| a.len_utf8())
        .sum()
}

fn function_name(name: &str) -> &str {
    name.split(['<', '(']).next().unwrap_or(name)
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Shortens a C++ signature, and leaves any other text whole.
pub(crate) fn shorten_signature(text: &str, width: usize) -> String {
    let shortest = short_kernel_name(text);
    if shortest == text {
        return shortest;
    }
    fit(text, &shortest, width)
}

/// Drops what says least from a C++ signature that doesn't fit: return types, parameters, namespaces and casts.
fn simplify(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.to_owned();
    }
    plain_signature(name).unwrap_or_else(|| name.to_owned())
}

pub(crate) fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    if width == 0 {
        return String::new();
    }
    let (start, _) = text.unicode_truncate(width - 1);
    format!("{start}…")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ADD: &str = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, \
                       std::array<char*, 3ul> >(int, at::native::CUDAFunctor_add<float>, std::array<char*, 3ul>)";

    #[test]
    fn drops_what_says_least_then_the_arguments() {
        let name =
            "void app::(anonymous namespace)::scale<app::Half, (unsigned int)4>(app::Half*, int)";
        let shown = [90, 50, 8].map(|width| shorten(&[name], width).remove(0));
        assert_eq!(shown, [name, "scale<Half, 4>", "scale<…>"]);
    }

    #[test]
    fn a_template_keeps_what_it_does_before_its_own_name() {
        let shown = [50, 36].map(|width| shorten(&[ADD], width).remove(0));
        let expected = [
            "vectorized_elementwise_kernel<CUDAFunctor_add>",
            "vectorized_element…<CUDAFunctor_add>",
        ];
        assert_eq!(shown, expected);
    }

    #[test]
    fn a_path_keeps_its_label_and_its_end() {
        let name = "Linear: base_model.model.model.layers.*.mlp.up_proj";
        for width in [29, 32] {
            assert_eq!(shorten(&[name], width), ["Linear: …layers.*.mlp.up_proj"]);
        }
    }

    #[test]
    fn leaves_the_words_of_a_range_name() {
        assert_eq!(
            shorten(&["load the next batch (train)"], 24),
            ["load the next batch (tr…"]
        );
    }

    #[test]
    fn shows_where_look_alikes_differ() {
        let fill = ADD.replace("CUDAFunctor_add", "FillFunctor");
        let shown = shorten(&[ADD, &fill, ADD], 32);
        assert!(
            shown[0].starts_with("vectorized_") && shown[0].contains("CUDAFunctor_add"),
            "{shown:?}"
        );
        assert!(shown[1].contains("FillFunctor"), "{shown:?}");
        assert_eq!(shown[0], shown[2]);
    }

    #[test]
    fn overloads_keep_their_parameters() {
        let shown = shorten(
            &[
                "scale_all_of_it(float*, unsigned long)",
                "scale_all_of_it(double*, unsigned long)",
            ],
            24,
        );
        assert!(
            shown[0].contains("float") && shown[1].contains("double"),
            "{shown:?}"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn results_fit_and_differ(
            prefix in "(void |a::|b<|é|漢|\\(|>){0,30}",
            endings in prop::collection::btree_set("(::|a|b|漢|<|>|\\(|\\)|, ){0,30}", 1..12),
            width in 8..60usize,
        ) {
            let names: Vec<String> = endings.iter().map(|ending| format!("{prefix}{ending}")).collect();
            let shown = shorten(&names, width);
            prop_assert!(shown.iter().all(|name| name.width() <= width), "{shown:?}");
            prop_assert_eq!(shown.iter().collect::<BTreeSet<_>>().len(), names.len());
        }
    }
}
