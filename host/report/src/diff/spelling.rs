//! Tells that two tools mean the same C++ kernel, though each demangles in a way of its own.
//!
//! ```text
//! cuhost           void k<4, void f<float>(float const&)::{lambda(int)#1}, 3ul>(int, float)
//! torch.profiler   void k<4, f<float>(float const&)::{lambda(int)#1}, 3ul>(int, float)
//! Nsight Systems   void k<(int)4, void f<float>(const T1 &)::[lambda(int) (instance 1)], (unsigned long)3>(int, T2)
//! ```

use std::sync::LazyLock;

use regex::Regex;

/// Applied in order, before all that is in round brackets goes.
static REWRITES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let rewrites = [
        (r"\(anonymous namespace\)::|<unnamed>::", ""),
        (r" \(instance (\d+)\)\]", "#$1}"),
        (r"\[lambda", "{lambda"),
        (r"\(bool\)0|\bfalse\b", "0"),
        (r"\(bool\)1|\btrue\b", "1"),
        (r"\b(\d+)(?:u|u?ll?)\b", "$1"),
        (r"\b(?:void|const)\b", ""),
        // ROCm's mark on the descriptor of a kernel.
        (r"(?: \[clone \.kd\]|\.kd)$", ""),
    ];
    let compile = |(pattern, with)| (Regex::new(pattern).expect("the pattern is valid"), with);
    rewrites.map(compile).into()
});

/// What is left of a name without the parts that demanglers disagree on: casts, parameters, return
/// types and spaces. Only a template has those. Any other name keeps its parameters, which are all
/// that tells overloads apart.
pub(super) fn in_any_spelling(name: &str) -> String {
    let mut name = name.to_owned();
    for (pattern, with) in REWRITES.iter() {
        name = pattern.replace_all(&name, *with).into_owned();
    }
    let is_template = name
        .split('(')
        .next()
        .is_some_and(|head| head.contains('<'));
    let mut kept = String::with_capacity(name.len());
    let mut depth = 0u32;
    for character in name.chars().filter(|&character| character != ' ') {
        match character {
            '(' if is_template => depth += 1,
            ')' if is_template => depth = depth.saturating_sub(1),
            _ if depth == 0 => kept.push(character),
            _ => {}
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_tools_agree_and_other_kernels_stay_apart() {
        let same = [
            "void a::(anonymous namespace)::k<4, void f<float>(float const&)::{lambda(int)#1}, 3ul, true>(int, float)",
            "void a::(anonymous namespace)::k<4, f<float>(float const&)::{lambda(int)#1}, 3ul, true>(int, float)",
            "void a::<unnamed>::k<(int)4, void f<float>(const T1 &)::[lambda(int) (instance 1)], (unsigned long)3, (bool)1>(int, T2)",
        ];
        for name in same {
            assert_eq!(in_any_spelling(name), "a::k<4,f<float>::{lambda#1},3,1>");
        }
        assert_eq!(
            in_any_spelling("axpy(float const*, int)"),
            in_any_spelling("axpy(const float *, int)")
        );
        assert_ne!(in_any_spelling("f(float*)"), in_any_spelling("f(double*)"));
        assert_ne!(
            in_any_spelling("void f<1>()"),
            in_any_spelling("void f<2>()")
        );
    }
}
