//! Shortens C++ kernel names to their function, what it does, and what tells it from the others.

use std::collections::BTreeMap;

use super::signature::{Meaning, Signature, is_word_character, without_parameters};

/// Names that still look alike with this many clues each are given more fully.
const MAX_CLUES: usize = 4;

/// A name, and as much of it as is shown so far.
struct ShortName<'a> {
    whole: &'a str,
    signature: Option<Signature<'a>>,
    shown_arguments: Vec<&'a str>,
    text: String,
}

/// A kernel's function and the template argument that says what it does. Other text stays as it is.
///
/// ```
/// let name = "void at::elementwise<4, at::Binary<float, at::MulFunctor<float> > >(int, char*)";
/// assert_eq!(cuhost_sdk::short_kernel_name(name), "elementwise<MulFunctor>");
/// ```
pub fn short_kernel_name(name: &str) -> String {
    ShortName::new(name).text
}

/// Like [`short_kernel_name`] for each name, with whatever more it takes for different names to stay different.
///
/// ```
/// let names = ["void gemm<Tile<64, 8>, float>(float*)", "void gemm<Tile<64, 8>, __half>(__half*)"];
/// assert_eq!(cuhost_sdk::short_kernel_names(&names), ["gemm<Tile, float>", "gemm<Tile, __half>"]);
/// ```
pub fn short_kernel_names(names: &[&str]) -> Vec<String> {
    let mut distinct = names.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    let mut shorts: Vec<ShortName> = distinct.iter().map(|name| ShortName::new(name)).collect();

    for _ in 0..MAX_CLUES {
        for group in look_alikes(&shorts) {
            add_clues(&mut shorts, &group);
        }
    }
    // Overloads differ only in their parameters, and some names only in a namespace.
    for member in look_alikes(&shorts).concat() {
        shorts[member].text = without_namespaces(shorts[member].whole);
    }
    // A whole name may in turn be another's short one, which then gives way too.
    loop {
        let members = look_alikes(&shorts).concat();
        if members.is_empty() {
            break;
        }
        for member in members {
            shorts[member].text = shorts[member].whole.to_owned();
        }
    }

    let short_of = |name: &&str| &shorts[distinct.partition_point(|other| other < name)];
    names
        .iter()
        .map(|name| short_of(name).text.clone())
        .collect()
}

/// A signature without its return type, parameters, namespaces and casts, or `None` for any other text.
///
/// ```
/// let name = "void app::scale<app::Half, (unsigned int)4>(app::Half*, int)";
/// assert_eq!(cuhost_sdk::plain_signature(name).unwrap(), "scale<Half, 4>");
/// ```
pub fn plain_signature(name: &str) -> Option<String> {
    const NOISE: [&str; 5] = [
        "void ",
        "(unsigned int)",
        "(unsigned long)",
        "(int)",
        "(long)",
    ];
    let mut plain = without_namespaces(without_parameters(name)?);
    for noise in NOISE {
        plain = without_word(&plain, noise);
    }
    Some(plain)
}

impl<'a> ShortName<'a> {
    fn new(whole: &'a str) -> Self {
        let signature = Signature::parse(whole);
        let subject = signature.as_ref().and_then(Signature::subject);
        let mut short = ShortName {
            whole,
            signature,
            shown_arguments: Vec::from_iter(subject),
            text: String::new(),
        };
        short.render();
        short
    }

    fn render(&mut self) {
        let arguments = self.shown_arguments.join(", ");
        self.text = match &self.signature {
            None => self.whole.to_owned(),
            Some(signature) if !signature.is_template => signature.function.to_owned(),
            Some(signature) if arguments.is_empty() => format!("{}<…>", signature.function),
            Some(signature) => format!("{}<{arguments}>", signature.function),
        };
    }

    /// Its words of one meaning. Types and names come once each, so that repeats do not shift the rest.
    fn clues(&self, meaning: Meaning) -> Vec<&'a str> {
        let mut clues = Vec::new();
        for word in self.signature.iter().flat_map(|signature| &signature.words) {
            if word.meaning == meaning && (meaning == Meaning::Value || !clues.contains(&word.text))
            {
                clues.push(word.text);
            }
        }
        clues
    }
}

/// The positions of the names that are shown alike, in groups.
fn look_alikes(shorts: &[ShortName]) -> Vec<Vec<usize>> {
    let mut groups: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (position, short) in shorts.iter().enumerate() {
        groups.entry(&short.text).or_default().push(position);
    }
    groups
        .into_values()
        .filter(|group| group.len() > 1)
        .collect()
}

/// Shows in each name of a group the most telling word in which the group differs.
fn add_clues(shorts: &mut [ShortName], group: &[usize]) {
    for meaning in [Meaning::Scalar, Meaning::Name, Meaning::Value] {
        let clues_of = |&member: &usize| shorts[member].clues(meaning);
        let lists: Vec<Vec<&str>> = group.iter().map(clues_of).collect();
        let longest = lists.iter().map(Vec::len).max().unwrap_or(0);
        let differs = |&place: &usize| {
            lists
                .iter()
                .any(|list| list.get(place) != lists[0].get(place))
        };
        let Some(place) = (0..longest).find(differs) else {
            continue;
        };
        for (&member, list) in group.iter().zip(&lists) {
            shorts[member].shown_arguments.extend(list.get(place));
            shorts[member].render();
        }
        return;
    }
}

fn without_namespaces(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let mut kept = String::with_capacity(name.len());
    for part in name.split_inclusive("::") {
        match part.strip_suffix("::") {
            Some(scope) if scope.ends_with(is_word_character) => {
                kept.push_str(scope.trim_end_matches(is_word_character));
            }
            // The template or function around a lambda stays, since it is what identifies the lambda.
            _ => kept.push_str(part),
        }
    }
    kept
}

/// Removes `word` wherever it doesn't continue a name.
fn without_word(name: &str, word: &str) -> String {
    let mut parts = name.split(word);
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        if kept.ends_with(is_word_character) {
            kept.push_str(word);
        }
        kept.push_str(part);
    }
    kept
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_name_keeps_its_function_and_what_it_does() {
        let cases = [
            (
                "void at::map<8, at::(anonymous namespace)::silu(at::Iterator&)::{lambda()#1}::operator()() \
                 const::{lambda(c10::BFloat16)#1}, std::array<char*, (unsigned long)2> >(int)",
                "map<silu>",
            ),
            (
                "void at::reduce<512, at::ReduceOp<c10::Half, at::MeanOps<float>, unsigned int> >(int)",
                "reduce<MeanOps>",
            ),
            (
                "void apply<ListMetadata<2>, Scale<float, 2>, std::plus<float> >(int)",
                "apply<Scale>",
            ),
            ("void run<Gemm<Loop<Tile>, Epilogue> >(int)", "run<Gemm>"),
            (
                "std::enable_if<true, void>::type internal::gemvx::kernel<__nv_bfloat16, 6>(int)",
                "gemvx::kernel<…>",
            ),
            (
                "__main__::smooth[abi:v1][abi:cw5](Array<float, 1>)",
                "smooth",
            ),
            ("nvjet_sm90_tst_256x128", "nvjet_sm90_tst_256x128"),
            ("load the batch(train)", "load the batch(train)"),
        ];
        for (name, short) in cases {
            assert_eq!(short_kernel_name(name), short);
        }
    }

    #[test]
    fn look_alikes_gain_types_then_names_then_numbers_then_parameters() {
        let cases = [
            ("void map<8, Add<c10::Half>, Load>(int)", "map<Add, Half>"),
            (
                "void map<4, Add<float>, Cast>(int)",
                "map<Add, float, Cast>",
            ),
            (
                "void map<4, Add<float>, Load>(int)",
                "map<Add, float, Load, 4>",
            ),
            (
                "void map<2, Add<float>, Load>(int)",
                "map<Add, float, Load, 2>",
            ),
            ("app::scale(float*)", "scale(float*)"),
            ("app::scale(double*)", "scale(double*)"),
            ("one::fill(int)", "one::fill(int)"),
            ("two::fill(int)", "two::fill(int)"),
        ];
        let names = cases.map(|(name, _)| name);
        assert_eq!(short_kernel_names(&names), cases.map(|(_, short)| short));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_names_stay_as_distinct_as_they_were(
            names in prop::collection::vec("(void |a::)?(f|kernel)(<(A|é|float|4|::|<|>|\\(|\\)|, ){0,8}>)?(\\((int|<|\\))?\\))?", 0..24),
        ) {
            let names: Vec<&str> = names.iter().map(String::as_str).collect();
            let shorts = short_kernel_names(&names);
            let distinct = BTreeSet::from_iter(&names).len();
            prop_assert_eq!(BTreeSet::from_iter(&shorts).len(), distinct);
            prop_assert_eq!(BTreeSet::from_iter(names.iter().zip(&shorts)).len(), distinct);
        }
    }
}
