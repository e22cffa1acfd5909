//! Gives each kernel the label `class`, from its name.

use cuhost_sdk::prelude::*;
use cuhost_sdk::{CLASS_LABEL, Glob, Label, TextCache, kernel_class};

#[derive(Default)]
struct KernelClasses {
    /// The user's rules, which come before the built-in ones.
    rules: Vec<Rule>,
    /// The classes that have been seen.
    classes: Vec<String>,
    /// The place of each name's class, counted from 1.
    places: TextCache<u32>,
}

/// One `--opt rule=`.
struct Rule {
    class: String,
    kernels: Glob,
}

impl KernelClasses {
    #[cold]
    fn learn(&mut self, name: Text) -> u32 {
        // Every rule is asked, so that each knows whether it has matched.
        let mut chosen = None;
        for Rule { class, kernels } in &mut self.rules {
            if kernels.matches(name) {
                chosen.get_or_insert(class.as_str());
            }
        }
        let class = chosen.unwrap_or_else(|| kernel_class(&name).name());
        let known = self.classes.iter().position(|known| known == class);
        if known.is_none() {
            self.classes.push(class.into());
        }
        let place = known.map_or(self.classes.len(), |index| index + 1) as u32;
        self.places.insert(name, place);
        place
    }
}

impl Plugin for KernelClasses {
    fn describe(manifest: &mut Manifest) {
        let help = "CLASS=GLOB gives matching kernels a class of your own; repeatable, and the first match counts";
        manifest.option("rule", None, help);
    }

    fn start(&mut self, setup: &mut Setup) -> Result {
        for rule in setup.values("rule") {
            let parts = rule.split_once('=');
            let Some((class, glob)) = parts.filter(|(class, _)| !class.is_empty()) else {
                return Err(
                    format!("--opt rule={rule}: write CLASS=GLOB, as in solver=advect*").into(),
                );
            };
            self.rules.push(Rule {
                class: class.into(),
                kernels: Glob::for_kernels(glob),
            });
        }
        setup.subscribe(Kind::Kernel);
        setup.give_label(Kind::Kernel, CLASS_LABEL);
        Ok(())
    }

    fn on_batch(&mut self, batch: &Batch) -> Result {
        let names: &[u32] = batch.kernels().columns().name();
        let mut rows = Vec::with_capacity(names.len());
        for &id in names {
            let name = batch.text(id);
            rows.push(match self.places.get(name) {
                Some(&place) => place,
                None => self.learn(name),
            });
        }
        let texts = self.classes.clone();
        batch.set_label(Kind::Kernel, CLASS_LABEL, &Label { texts, rows });
        Ok(())
    }

    fn report(&self, report: &mut Report) {
        for Rule { kernels, .. } in &self.rules {
            if !kernels.has_matched() {
                let sentence = format!("No kernel matched `{}`.", kernels.text());
                kernels.report_miss(report, Severity::Warning, &sentence);
            }
        }
    }
}

export!(KernelClasses);
