//! Passes on only what was launched, or captured into a graph, inside a matching NVTX range.

use cuhost_sdk::prelude::*;
use wildmatch::WildMatch;

#[derive(Default)]
struct NvtxFilter {
    ranges: Vec<WildMatch>,
    domain: WildMatch,
    has_matched: bool,
}

impl NvtxFilter {
    fn matches(&self, name: Text, domain: Text) -> bool {
        self.ranges.iter().any(|glob| glob.matches(&name)) && self.domain.matches(&domain)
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
        for glob in setup.values("range") {
            self.ranges.push(WildMatch::new(glob));
        }
        self.domain = WildMatch::new(&setup.option::<String>("domain")?);
        Ok(())
    }

    fn select(&mut self, batch: &Batch, keep: &mut Selection) -> Result {
        // A scope's parent is an earlier row, so one pass finds all that are inside a match.
        let mut kept_scopes: Vec<bool> = Vec::new();
        for scope in batch.scopes() {
            let is_inside = is_kept(scope.parent(), &kept_scopes);
            kept_scopes.push(is_inside || self.matches(scope.name(), scope.domain()));
        }

        // A range's own scope does not include it, so the matching ranges must be kept by name.
        let mut kept_ranges = Vec::new();
        for range in batch.ranges() {
            let is_inside = is_kept(range.scope(), &kept_scopes);
            kept_ranges.push(is_inside || self.matches(range.name(), range.domain()));
        }

        self.has_matched |= kept_scopes.contains(&true) || kept_ranges.contains(&true);
        keep.keep_rows(Kind::Range, kept_ranges);
        keep.keep_scopes(kept_scopes);
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        if self.has_matched {
            return;
        }
        let globs: Vec<String> = self.ranges.iter().map(|glob| format!("`{glob}`")).collect();
        let globs = globs.join(" or ");
        let text = format!("No range matched {globs}. `--plugin nvtx_stats` lists the names.");
        report.finding(Severity::Warning, "no_match", text);
    }
}

fn is_kept(scope: Option<Scope>, kept_scopes: &[bool]) -> bool {
    scope.is_some_and(|scope| kept_scopes[scope.row()])
}

export!(NvtxFilter);
