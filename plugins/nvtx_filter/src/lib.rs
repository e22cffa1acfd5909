//! Passes on only what was launched, or captured into a graph, inside a matching NVTX range.

use cuhost_sdk::prelude::*;
use wildmatch::WildMatch;

#[derive(Default)]
struct NvtxFilter {
    ranges: Vec<WildMatch>,
    domain: WildMatch,
    matched: bool,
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
        setup.option::<String>("range")?;
        self.ranges = setup
            .values("range")
            .iter()
            .map(|glob| WildMatch::new(glob))
            .collect();
        self.domain = WildMatch::new(&setup.option::<String>("domain")?);
        Ok(())
    }

    fn select(&mut self, batch: &Batch, keep: &mut Selection) -> Result {
        let mut inside: Vec<bool> = Vec::new();
        for scope in batch.scopes() {
            let nested = scope.parent().is_some_and(|parent| inside[parent.row()]);
            inside.push(nested || self.matches(scope.name(), scope.domain()));
        }
        let is_inside = |scope: Option<Scope>| scope.is_some_and(|scope| inside[scope.row()]);
        let ranges: Vec<bool> = batch
            .ranges()
            .map(|r| is_inside(r.scope()) || self.matches(r.name(), r.domain()))
            .collect();
        self.matched |= inside.contains(&true) || ranges.contains(&true);
        keep.keep_rows(Kind::Range, ranges);
        keep.keep_scopes(inside);
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        if !self.matched {
            let globs: Vec<String> = self.ranges.iter().map(|glob| format!("`{glob}`")).collect();
            let text = format!(
                "No range matched {}. `--plugin nvtx_stats` lists the names.",
                globs.join(" or ")
            );
            report.finding(Severity::Warning, "no_match", text);
        }
    }
}

export!(NvtxFilter);
