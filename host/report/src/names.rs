//! Shortens names, C++ kernel names above all, so that different names stay different.

use std::collections::BTreeMap;

use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

use crate::text::fingerprint;

/// How often a group of look-alikes is split at its first difference before it gets fingerprints.
const SPLITS: usize = 3;

/// The cells that `#` and a fingerprint take.
const TAG_WIDTH: usize = 7;

/// Each name in at most `width` terminal cells. From 8 cells up, different names give different results.
///
/// Names are first simplified and cut one by one. Those that then look alike are shown from the
/// place where they differ, and any that still look alike get a fingerprint. A name that fits is
/// never changed.
pub(crate) fn shorten(names: &[impl AsRef<str>], width: usize) -> Vec<String> {
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    let mut shown: BTreeMap<&str, String> = BTreeMap::new();
    for name in &names {
        shown.insert(name, cut(&simplify(name, width), width));
    }
    for _ in 0..SPLITS {
        for group in look_alikes(&shown) {
            for (name, told_apart) in group.iter().zip(tell_apart(&group, width)) {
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
fn tell_apart(group: &[&str], width: usize) -> Vec<String> {
    let names = simplest_distinct_form(group);
    let shared = names
        .iter()
        .map(|name| shared_prefix(&names[0], name))
        .min();
    let prefix = &names[0][..shared.unwrap_or(0)];

    // Back up to the start of the word that differs, unless that would push the difference out of sight.
    let word = &prefix[prefix.trim_end_matches(is_word).len()..];
    let (visible_word, _) = word.unicode_truncate_start(width / 4);
    let tail_start = prefix.len() - visible_word.len();
    let least_head_room = function_name(prefix)
        .width()
        .clamp(width / 4, width * 2 / 5);

    let mut shown = Vec::new();
    for name in &names {
        let (whole_head, tail) = name.split_at(tail_start);
        let spare_room = width.saturating_sub(tail.width() + 1);
        let (head, _) = whole_head.unicode_truncate(least_head_room.max(spare_room));
        let ellipsis = if head == whole_head { "" } else { "…" };
        shown.push(cut(&format!("{head}{ellipsis}{tail}"), width));
    }
    shown
}

/// The names with as much dropped as can go before they all become the same.
fn simplest_distinct_form(group: &[&str]) -> Vec<String> {
    let forms: [fn(&str) -> String; 2] = [|name| simplify(name, 0), without_namespaces];
    for form in forms {
        let names: Vec<String> = group.iter().map(|name| form(name)).collect();
        if names.iter().any(|name| *name != names[0]) {
            return names;
        }
    }
    group.iter().map(|&name| name.to_owned()).collect()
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
    let is_signature = without_parameters(text).is_some()
        && (text.starts_with("void ") || !function_name(text).contains(' '));
    if is_signature {
        cut(&simplify(text, width), width)
    } else {
        text.to_owned()
    }
}

/// Drops what says least from a C++ signature that doesn't fit: return types, parameters, namespaces and casts.
fn simplify(name: &str, width: usize) -> String {
    const NOISE: [&str; 5] = [
        "void ",
        "(unsigned int)",
        "(unsigned long)",
        "(int)",
        "(long)",
    ];
    if name.width() <= width {
        return name.to_owned();
    }
    let Some(bare) = without_parameters(name) else {
        return name.to_owned();
    };
    let mut simple = without_namespaces(bare);
    for noise in NOISE {
        simple = without_word(&simple, noise);
    }
    simple
}

/// Removes `word` wherever it doesn't continue a name.
fn without_word(name: &str, word: &str) -> String {
    let mut parts = name.split(word);
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        if kept.ends_with(is_word) {
            kept.push_str(word);
        }
        kept.push_str(part);
    }
    kept
}

/// `None` where the name is not a function's signature.
fn without_parameters(name: &str) -> Option<&str> {
    let bare = &name[..last_opening_bracket(name)?];
    // In `load the next batch (train)`, the brackets follow a space.
    let is_function = bare.ends_with(|last| is_word(last) || last == '>');
    is_function.then_some(bare)
}

/// Where the round bracket opens that closes at the very end of `text`.
fn last_opening_bracket(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (position, character) in text.strip_suffix(')')?.char_indices().rev() {
        match character {
            '(' if depth == 0 => return Some(position),
            '(' => depth -= 1,
            ')' => depth += 1,
            _ => {}
        }
    }
    None
}

fn without_namespaces(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let mut kept = String::with_capacity(name.len());
    let mut parts = name.split("::").peekable();
    while let Some(part) = parts.next() {
        if parts.peek().is_none() {
            kept.push_str(part);
        } else if part.ends_with(is_word) {
            kept.push_str(part.trim_end_matches(is_word));
        } else {
            // The enclosing template or function of a lambda is what identifies it.
            kept.extend([part, "::"]);
        }
    }
    kept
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
    fn drops_what_says_least_then_the_end() {
        let name =
            "void app::(anonymous namespace)::scale<app::Half, (unsigned int)4>(app::Half*, int)";
        let shown = [90, 50, 8].map(|width| shorten(&[name], width).remove(0));
        assert_eq!(shown, [name, "scale<Half, 4>", "scale<H…"]);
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
