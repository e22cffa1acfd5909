//! The metrics of one chip, and the counter configuration that a set of them needs.

use std::ffi::CString;
use std::ptr;

use super::calls::{self, Handle};
use super::{Error, NameList, Profiler, c_name};

/// The metrics that can be sampled on one chip.
pub struct Catalog<'a> {
    profiler: &'a Profiler,
    chip: String,
    pub(super) host: Handle,
    /// What `host` was made from, and may still point into.
    _sources: (CString, Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricType {
    Counter = 0,
    Ratio = 1,
    Throughput = 2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metric {
    pub name: String,
    pub metric_type: MetricType,
    pub description: String,
    /// The part of the chip that it measures, such as `sm`.
    pub hardware_unit: String,
    /// What it counts, such as `bytes`.
    pub dimension: String,
}

impl MetricType {
    const ALL: [MetricType; 3] = [
        MetricType::Counter,
        MetricType::Ratio,
        MetricType::Throughput,
    ];

    pub fn name(self) -> &'static str {
        ["counter", "ratio", "throughput"][self as usize]
    }

    /// A suffix that every metric of this type takes.
    fn usual_suffix(self) -> &'static str {
        [".sum", ".pct", ".avg.pct_of_peak_sustained_elapsed"][self as usize]
    }
}

impl<'a> Catalog<'a> {
    pub fn of(profiler: &'a Profiler, chip: &str) -> Result<Catalog<'a>, Error> {
        Catalog::with_counters(profiler, chip, Vec::new())
    }

    pub(super) fn with_counters(
        profiler: &'a Profiler,
        chip: &str,
        available: Vec<u8>,
    ) -> Result<Self, Error> {
        const PM_SAMPLING: u32 = 1;
        let (chip, known) = (chip.to_uppercase(), profiler.chips()?);
        let name = c_name(&chip);
        let availability = if available.is_empty() {
            ptr::null()
        } else {
            available.as_ptr()
        };
        let mut call = calls::HostInitialize {
            profiler_type: PM_SAMPLING,
            chip: name.as_ptr(),
            availability,
            ..Default::default()
        };
        match profiler
            .cupti
            .profile("cuptiProfilerHostInitialize", &mut call)
        {
            Ok(()) => Ok(Catalog {
                profiler,
                chip,
                host: call.host,
                _sources: (name, available),
            }),
            Err(_) if !known.iter().any(|one| one.eq_ignore_ascii_case(&chip)) => {
                Err(Error::NoSuchChip { chip, known })
            }
            Err(error) => Err(error.into()),
        }
    }

    pub fn chip(&self) -> &str {
        &self.chip
    }

    /// The base names, sorted. One becomes a metric that can be sampled by taking one of its
    /// [`suffixes`](Self::suffixes).
    pub fn names(&self) -> Result<Vec<String>, Error> {
        let mut names = Vec::new();
        for metric_type in MetricType::ALL {
            let mut call = calls::BaseMetrics {
                host: self.host,
                metric_type: metric_type as u32,
                ..Default::default()
            };
            self.profiler
                .cupti
                .profile("cuptiProfilerHostGetBaseMetrics", &mut call)?;
            // SAFETY: the call succeeded, so these are that many C strings.
            names.extend(unsafe { calls::texts(call.names, call.count) });
        }
        names.sort();
        Ok(names)
    }

    /// Describes a metric, named with or without its suffix.
    pub fn describe(&self, name: &str) -> Result<Metric, Error> {
        let c_name = c_name(name);
        let mut call = calls::Properties {
            host: self.host,
            metric: c_name.as_ptr(),
            ..Default::default()
        };
        let described = self
            .profiler
            .cupti
            .profile("cuptiProfilerHostGetMetricProperties", &mut call);
        let metric_type = described
            .ok()
            .and_then(|()| MetricType::ALL.get(call.metric_type as usize).copied());
        let metric_type = metric_type.ok_or_else(|| self.no_such_metric(name, ""))?;
        // SAFETY: the call succeeded, so each is null or a C string.
        let texts = [call.description, call.hardware_unit, call.dimension]
            .map(|text| unsafe { calls::text(text) });
        let [description, hardware_unit, dimension] = texts;
        Ok(Metric {
            name: name.into(),
            metric_type,
            description,
            hardware_unit,
            dimension,
        })
    }

    /// The endings that a base metric takes, such as `.avg.pct_of_peak_sustained_elapsed`.
    pub fn suffixes(&self, metric: &Metric) -> Result<Vec<String>, Error> {
        let (name, metric_type) = (c_name(&metric.name), metric.metric_type as u32);
        let mut call = calls::SubMetrics {
            host: self.host,
            metric_type,
            metric: name.as_ptr(),
            ..Default::default()
        };
        self.profiler
            .cupti
            .profile("cuptiProfilerHostGetSubMetrics", &mut call)?;
        // SAFETY: the call succeeded, so these are that many C strings.
        Ok(unsafe { calls::texts(call.names, call.count) })
    }

    /// How many passes these metrics need together. Sampling has only one.
    pub fn passes(&self, names: &[String]) -> Result<usize, Error> {
        Ok(Catalog::of(self.profiler, &self.chip)?.configure(names)?.1)
    }

    /// Adds metrics to this catalog's configuration, and gives its image and number of passes.
    pub(super) fn configure(&self, names: &[String]) -> Result<(Vec<u8>, usize), Error> {
        let cupti = &self.profiler.cupti;
        if let Err(error) = self.add(names) {
            let name = names
                .iter()
                .find(|name| self.add(std::slice::from_ref(name)).is_err())
                .ok_or(error)?;
            let base = self.describe(name).ok().filter(|_| !name.contains('.'));
            return Err(self.no_such_metric(
                name,
                base.map_or("", |metric| metric.metric_type.usual_suffix()),
            ));
        }
        let mut size = calls::ConfigSize {
            host: self.host,
            ..Default::default()
        };
        cupti.profile("cuptiProfilerHostGetConfigImageSize", &mut size)?;
        let (size, mut image) = (size.size, vec![0; size.size]);
        let mut fill = calls::Image {
            object: self.host,
            size,
            image: image.as_mut_ptr(),
            ..Default::default()
        };
        cupti.profile("cuptiProfilerHostGetConfigImage", &mut fill)?;
        let mut passes = calls::Passes {
            size,
            image: image.as_ptr(),
            ..Default::default()
        };
        cupti.profile("cuptiProfilerHostGetNumOfPasses", &mut passes)?;
        Ok((image, passes.passes))
    }

    /// Metrics share a pass only with those added in the same call.
    fn add(&self, names: &[String]) -> Result<(), crate::Error> {
        let names = NameList::of(names);
        let list = &names.pointers;
        let mut call = calls::AddMetrics {
            host: self.host,
            names: list.as_ptr(),
            count: list.len(),
            ..Default::default()
        };
        self.profiler
            .cupti
            .profile("cuptiProfilerHostConfigAddMetrics", &mut call)
    }

    fn no_such_metric(&self, name: &str, suffix: &str) -> Error {
        Error::NoSuchMetric {
            chip: self.chip.clone(),
            name: name.into(),
            suffix: suffix.into(),
        }
    }
}

impl Drop for Catalog<'_> {
    fn drop(&mut self) {
        let mut call = calls::Object {
            object: self.host,
            ..Default::default()
        };
        // Nothing can be done about a failure here.
        let _ = self
            .profiler
            .cupti
            .profile("cuptiProfilerHostDeinitialize", &mut call);
    }
}
