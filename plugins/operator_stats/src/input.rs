//! Reads batches: gives each piece of work its site, and adds it to that site's totals.

use std::collections::{BTreeMap, BTreeSet};

use cuhost_sdk::events::{CopyDirection, Kernel, Operator, Phase};
use cuhost_sdk::prelude::*;
use cuhost_sdk::{GpuOrder, GpuWork, Timed, short_kernel_name};
use rustc_hash::FxHashMap;

use crate::peaks::Peaks;
use crate::scopes;
use crate::sequence::{Piece, Sequences};
use crate::site::{Identity, Sites};
use crate::totals::{Period, Tally, Totals};

pub struct GpuModel {
    pub name: String,
    pub multiprocessors: Option<u32>,
    pub peaks: Peaks,
}

#[derive(Default)]
pub struct Steps {
    pub count: u64,
    pub total_ns: u64,
    /// The devices on which the process worked in them.
    pub devices: BTreeSet<u64>,
}

/// What a kernel's name says of how it works.
#[derive(Clone, Copy, Default)]
struct KernelTraits {
    changes_layout: bool,
    pads: bool,
    uses_tf32: bool,
}

impl KernelTraits {
    fn of(name: &str) -> KernelTraits {
        let name = name.to_lowercase();
        let has_any = |marks: &[&str]| marks.iter().any(|mark| name.contains(mark));
        KernelTraits {
            changes_layout: has_any(&["nchwtonhwc", "nhwctonchw", "tensortransform"]),
            pads: has_any(&["addpadding"]),
            uses_tf32: has_any(&["tf32", "tfloat32", "tensorop", "s1688", "nvjet_sss"]),
        }
    }
}

/// What tells a piece of work's site within one batch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Origin {
    gpu: usize,
    operator_row: Option<usize>,
    scope_row: Option<usize>,
    /// For work of no named operator, the number of its own name.
    name: Option<usize>,
}

/// One piece of work of any kind.
struct Work<'b, W> {
    row: W,
    operator: Option<Operator<'b>>,
    capture_scope: Option<Scope<'b>>,
    name: usize,
    tally: Tally,
}

#[derive(Default)]
pub struct Input {
    pub stated_peaks: Peaks,
    pub gpus: Vec<GpuModel>,
    pub sites: Sites,
    pub totals: Totals,
    /// The steady steps of each process.
    pub steps: BTreeMap<u64, Steps>,
    /// The time of work that compilers and autotuners launched.
    pub tuning_ns: u64,
    pub has_operator_rows: bool,
    gpu_of_device: FxHashMap<u64, usize>,
    names: Names,
    /// These two are by the number of the name.
    short_names: FxHashMap<usize, String>,
    traits: Vec<KernelTraits>,
    is_framework_range: ByName<Option<bool>>,
    /// A program that shows no sign of a framework is not worth the time.
    has_framework: bool,
    order: GpuOrder<Piece>,
    sequences: Sequences,
    sites_in_batch: FxHashMap<Origin, usize>,
}

impl Input {
    pub fn read(&mut self, batch: &Batch) {
        for device in batch.devices() {
            let is_part = device.mig() == Some(true) && !device.name().contains("MIG");
            let name = format!("{}{}", device.name(), if is_part { " MIG" } else { "" });
            let gpu = self.gpu_named(&name, device.multiprocessors());
            self.gpu_of_device.insert(device.id(), gpu);
        }
        for step in batch.steps().filter(|step| step.number().is_some()) {
            if Period::of(Some(step.phase())) == Period::Steady {
                let steps = self.steps.entry(step.process()).or_default();
                steps.count += 1;
                steps.total_ns = steps.total_ns.saturating_add(step.duration());
            }
        }
        self.has_operator_rows |= batch.operators().len() > 0;
        self.has_framework =
            self.has_framework || self.has_operator_rows || self.sees_framework(batch);
        if self.has_framework {
            self.read_work(batch);
        }
    }

    /// The totals of all work so far, with what follows from its order.
    pub fn current_totals(&self) -> Totals {
        let mut totals = self.totals.clone();
        let mut sequences = self.sequences.clone();
        let sites = self.sites.all();
        self.order
            .peek_in_pieces(|gpu, work| sequences.follow(gpu, work, sites, &mut totals));
        sequences.finish(&mut totals);
        totals
    }

    fn gpu_named(&mut self, name: &str, multiprocessors: Option<u32>) -> usize {
        let known = self.gpus.iter().position(|gpu| gpu.name == name);
        known.unwrap_or_else(|| {
            self.gpus.push(GpuModel {
                name: name.into(),
                multiprocessors,
                peaks: Peaks::of(name).overruled_by(&self.stated_peaks),
            });
            self.gpus.len() - 1
        })
    }

    fn sees_framework(&mut self, batch: &Batch) -> bool {
        batch.scopes().any(|scope| {
            let known = self.is_framework_range.entry(scope.name());
            *known.get_or_insert_with(|| scopes::is_of_a_framework(&scope.name()))
        })
    }

    fn read_work(&mut self, batch: &Batch) {
        self.sites_in_batch.clear();
        for kernel in batch.kernels() {
            let name = self.names.number(kernel.name());
            let tally = self.tally_of(kernel, name);
            self.add(Work {
                row: kernel,
                operator: kernel.operator(),
                capture_scope: kernel.capture_scope(),
                name,
                tally,
            });
        }
        let [memcpy, memset] = ["memcpy", "memset"].map(|name| self.names.number_of(name));
        for copy in batch.copies() {
            let mut tally = Tally::default();
            if copy.direction() != CopyDirection::DEVICE_TO_DEVICE {
                tally.transfer_ns = copy.duration().unwrap_or(0);
            }
            self.add(Work {
                row: copy,
                operator: copy.operator(),
                capture_scope: copy.capture_scope(),
                name: memcpy,
                tally,
            });
        }
        for fill in batch.memsets() {
            self.add(Work {
                row: fill,
                operator: fill.operator(),
                capture_scope: fill.capture_scope(),
                name: memset,
                tally: Tally::default(),
            });
        }
        let (sites, sequences, totals) = (self.sites.all(), &mut self.sequences, &mut self.totals);
        self.order.release(batch.watermark(), |gpu, work| {
            sequences.follow(gpu, work, sites, totals);
        });
    }

    fn tally_of(&mut self, kernel: Kernel, name: usize) -> Tally {
        while self.traits.len() <= name {
            let text = self.names.text(self.traits.len());
            self.traits.push(KernelTraits::of(text));
        }
        let traits = self.traits[name];
        let ns = kernel.duration().unwrap_or(0);
        let time_if = |holds: bool| if holds { ns } else { 0 };
        Tally {
            layout_ns: time_if(traits.changes_layout),
            padding_ns: time_if(traits.pads),
            tf32_ns: time_if(traits.uses_tf32),
            ..Tally::default()
        }
    }

    fn add<'b, W: GpuWork<'b>>(&mut self, work: Work<'b, W>) {
        let row = work.row;
        // A call whose time is unknown would make the others look faster.
        let Some((start, end)) = row.start().zip(row.end()) else {
            return;
        };
        let ns = end.saturating_sub(start);
        let site = self.site_of(&work);
        let is_autotuning = self.sites.all()[site].identity.operator == scopes::AUTOTUNING;
        if is_autotuning || row.phase() == Some(Phase::COMPILATION) {
            self.tuning_ns = self.tuning_ns.saturating_add(ns);
            return;
        }

        let period = Period::of(row.phase());
        if period == Period::Steady {
            let steps = self.steps.entry(row.process()).or_default();
            steps.devices.insert(row.device());
        }
        let begins_call = work.operator.is_none_or(Operator::begins_call);
        let tally = Tally {
            calls: begins_call.into(),
            gpu_ns: ns,
            ..work.tally
        };
        self.totals.of(site, period).add(&tally);
        let item = Piece {
            site: site as u32,
            period,
            begins_call,
        };
        self.order
            .extend(row.device(), [Timed { start, end, item }]);
    }

    fn site_of<'b, W: GpuWork<'b>>(&mut self, work: &Work<'b, W>) -> usize {
        let gpu = match self.gpu_of_device.get(&work.row.device()) {
            Some(&gpu) => gpu,
            None => self.gpu_named("unknown", None),
        };
        let scope = work.capture_scope.or(work.row.scope());
        let scope = scope.filter(|_| work.operator.is_none());
        let is_named = work
            .operator
            .is_some_and(|operator| operator.name().is_some());
        let origin = Origin {
            gpu,
            operator_row: work.operator.map(Operator::row),
            scope_row: scope.map(Scope::row),
            name: (!is_named).then_some(work.name),
        };
        if let Some(&site) = self.sites_in_batch.get(&origin) {
            return site;
        }

        let mut identity = match (work.operator, scope) {
            (Some(operator), _) => Identity::of(operator, gpu),
            (None, Some(scope)) => scopes::identity_in(scope, gpu),
            (None, None) => Identity {
                gpu,
                ..Identity::default()
            },
        };
        if !identity.is_operator {
            identity.operator = self.short_name(work.name);
        }
        let site = self.sites.number(identity);
        self.sites_in_batch.insert(origin, site);
        site
    }

    fn short_name(&mut self, name: usize) -> String {
        let shorten = || short_kernel_name(self.names.text(name));
        self.short_names.entry(name).or_insert_with(shorten).clone()
    }
}
