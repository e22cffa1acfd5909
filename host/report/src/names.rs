//! Shortens names, C++ kernel names above all, so that different names stay different.

use std::collections::{BTreeMap, BTreeSet};

use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

use crate::text::fingerprint;

/// How often a group of look-alikes is split at its first difference before it gets fingerprints.
const SPLITS: usize = 3;

/// Each name in at most `width` terminal cells. From 8 cells up, different names give different results.
pub(crate) fn shorten(names: &[&str], width: usize) -> Vec<String> {
    let mut short: BTreeMap<&str, String> = names
        .iter()
        .map(|&name| (name, cut(&simplify(name, width), width)))
        .collect();
    for _ in 0..SPLITS {
        for group in look_alikes(&short) {
            let told_apart = tell_apart(&group, width);
            short.extend(
                group
                    .into_iter()
                    .zip(told_apart)
                    .filter(|(name, _)| name.width() > width),
            );
        }
    }
    for name in look_alikes(&short)
        .into_iter()
        .flatten()
        .filter(|name| name.width() > width)
    {
        short.insert(name, tagged(name, width));
    }
    names.iter().map(|name| short[name].clone()).collect()
}

/// The name in at most `width` cells, ending in a fingerprint of the whole where it had to be shortened.
pub(crate) fn tagged(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.to_owned();
    }
    let room = width.saturating_sub(7);
    cut(
        &format!("{}#{}", cut(&simplify(name, room), room), fingerprint(name)),
        width,
    )
}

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
    let forms: [fn(&str) -> String; 3] =
        [|name| simplify(name, 0), without_namespaces, str::to_owned];
    let names = forms
        .iter()
        .map(|form| group.iter().map(|name| form(name)).collect::<Vec<_>>())
        .find(|names| names.iter().collect::<BTreeSet<_>>().len() > 1)
        .expect("the names of a group differ");
    let shared = names
        .iter()
        .map(|name| shared_prefix(&names[0], name))
        .min()
        .unwrap_or(0);
    let prefix = &names[0][..shared];
    // Back up to the start of the word that differs, unless that would push the difference out of sight.
    let word = &prefix[prefix.trim_end_matches(is_word).len()..];
    let from = shared - word.unicode_truncate_start(width / 4).0.len();
    let head_room = function_name(prefix)
        .width()
        .clamp(width / 4, width * 2 / 5);
    let show = |name: &String| {
        let head_room = head_room.max(width.saturating_sub(name[from..].width() + 1));
        match prefix[..from].unicode_truncate(head_room).0 {
            head if head.len() == from => cut(name, width),
            head => cut(&format!("{head}…{}", &name[from..]), width),
        }
    };
    names.iter().map(show).collect()
}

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
    let Some(bare) = without_parameters(name).filter(|_| name.width() > width) else {
        return name.to_owned();
    };
    NOISE.iter().fold(without_namespaces(bare), |name, noise| {
        without_word(&name, noise)
    })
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
    let mut depth = 0;
    let opening = name.strip_suffix(')')?.rfind(|character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        depth < 0
    })?;
    let bare = &name[..opening];
    bare.ends_with(|last| is_word(last) || last == '>')
        .then_some(bare)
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
    match width {
        _ if text.width() <= width => text.to_owned(),
        0 => String::new(),
        _ => format!("{}…", text.unicode_truncate(width - 1).0),
    }
}

#[cfg(test)]
mod tests {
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
            let shown = shorten(&names.iter().map(String::as_str).collect::<Vec<_>>(), width);
            prop_assert!(shown.iter().all(|name| name.width() <= width), "{shown:?}");
            prop_assert_eq!(shown.iter().collect::<BTreeSet<_>>().len(), names.len());
        }
    }
}
