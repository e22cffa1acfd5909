//! Passes on only what was launched, or captured into a graph, inside a matching NVTX range.

use cuhost_sdk::Glob;
use cuhost_sdk::prelude::*;

#[derive(Default)]
struct NvtxFilter {
    rules: Vec<Rule>,
}

/// One `--opt range=`.
struct Rule {
    name: Glob,
    /// It sees only the domains of ranges whose names match.
    domain: Glob,
}

impl NvtxFilter {
    /// Asks every rule, so that each knows whether it has matched.
    fn matches(&mut self, name: Text, domain: Text) -> bool {
        let mut is_match = false;
        for rule in &mut self.rules {
            is_match |= rule.name.matches(name) && rule.domain.matches(domain);
        }
        is_match
    }
}

impl Plugin for NvtxFilter {
    fn describe(manifest: &mut Manifest) {
        manifest.filter();
        manifest.option(
            "range",
            None,
            "a range's name; only * and ? are special. Repeat it to keep any of several",
        );
        manifest.option("domain", Some("*"), "the range's NVTX domain");
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        setup.subscribe(Kind::Range);
        if setup.values("range").is_empty() {
            return Err("it needs --opt range=...".into());
        }
        let domain: String = setup.option("domain")?;
        for name in setup.values("range") {
            self.rules.push(Rule {
                name: Glob::new(name),
                domain: Glob::new(&domain),
            });
        }
        Ok(())
    }

    fn select(&mut self, batch: &Batch, keep: &mut Selection) -> Result {
        // A scope's parent is an earlier row, so one pass finds all that are inside a match.
        let mut kept_scopes: Vec<bool> = Vec::new();
        for scope in batch.scopes() {
            let is_inside = is_kept(scope.parent(), &kept_scopes);
            let is_match = self.matches(scope.name(), scope.domain());
            kept_scopes.push(is_inside || is_match);
        }

        // A range's own scope does not include it, so the matching ranges must be kept by name.
        let mut kept_ranges = Vec::new();
        for range in batch.ranges() {
            let is_inside = is_kept(range.scope(), &kept_scopes);
            let is_match = self.matches(range.name(), range.domain());
            kept_ranges.push(is_inside || is_match);
        }

        keep.keep_rows(Kind::Range, kept_ranges);
        keep.keep_scopes(kept_scopes);
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        for Rule { name, domain } in &self.rules {
            if !name.has_matched() {
                let sentence = format!("No range matched `{}`.", name.text());
                name.report_miss(report, Severity::Warning, &sentence);
            } else if !domain.has_matched() {
                let sentence = format!(
                    "No range `{}` is in a domain that matches `{}`.",
                    name.text(),
                    domain.text()
                );
                domain.report_miss(report, Severity::Warning, &sentence);
            }
        }
    }
}

fn is_kept(scope: Option<Scope>, kept_scopes: &[bool]) -> bool {
    scope.is_some_and(|scope| kept_scopes[scope.row()])
}

export!(NvtxFilter);
