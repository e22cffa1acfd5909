//! Samples one GPU's counters at an interval.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::calls::{self, Handle};
use super::{Catalog, Error, NameList, Profiler};
use crate::{Device, Search, uuid_text};

pub const MIN_INTERVAL: Duration = Duration::from_micros(100);
pub const MAX_INTERVAL: Duration = Duration::from_secs(1);
/// Holds over a second of an H100's samples at the shortest interval.
const HARDWARE_BUFFER_BYTES: usize = 128 << 20;
/// A decode empties that buffer, and drops what the image has no room for. The image holds this much time.
const IMAGE_SPAN: Duration = Duration::from_millis(500);
const MIN_IMAGE_SAMPLES: u32 = 256;

/// A running sampler. A GPU has at most one, across all processes.
pub struct Sampler {
    profiler: &'static Profiler,
    catalog: Catalog<'static>,
    device: usize,
    trigger: (u32, u64),
    /// Null unless it is enabled.
    sampler: Handle,
    // CUPTI keeps pointers into these two.
    names: NameList,
    config: Vec<u8>,
    image: Vec<u8>,
    image_samples: u32,
    /// The first sample covers an unknown time before the start.
    skip_next: bool,
}

// SAFETY: CUPTI's objects aren't tied to a thread, and `&mut self` keeps calls on them apart.
unsafe impl Send for Sampler {}

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// Nanoseconds of `CLOCK_REALTIME`.
    pub start: u64,
    pub end: u64,
    /// One for each metric, in the order given.
    pub values: Vec<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Samples {
    pub samples: Vec<Sample>,
    /// Whether samples were lost since the previous poll: the GPU's buffer filled, or sampling had to start anew.
    pub overflowed: bool,
}

/// One library serves all of a process's samplers.
fn shared_profiler(search: &Search) -> Result<&'static Profiler, Error> {
    static PROFILER: Mutex<Option<&'static Profiler>> = Mutex::new(None);
    let mut slot = PROFILER.lock().unwrap_or_else(PoisonError::into_inner);
    match *slot {
        Some(profiler) => Ok(profiler),
        None => Ok(slot.insert(Box::leak(Box::new(Profiler::load(search)?)))),
    }
}

impl Sampler {
    pub fn start(
        search: &Search,
        metrics: &[String],
        interval: Duration,
        uuid: [u8; 16],
    ) -> Result<Sampler, Error> {
        if !(MIN_INTERVAL..=MAX_INTERVAL).contains(&interval) {
            return Err(Error::Interval);
        }
        let profiler = shared_profiler(search)?;
        let device = profiler
            .devices()?
            .into_iter()
            .find(|device| device.uuid == uuid);
        let device = device.ok_or_else(|| Error::NoSuchDevice(uuid_text(&uuid)))?;
        let (chip, available) = (
            profiler.chip_of(&device)?,
            profiler.counter_availability(&device)?,
        );
        let catalog = Catalog::with_counters(profiler, &chip, available)?;
        let (config, passes) = catalog.configure(metrics)?;
        if passes > 1 {
            return Err(Error::TooManyPasses {
                chip,
                passes,
                names: metrics.to_vec(),
            });
        }

        let (names, trigger) = (NameList::of(metrics), trigger(profiler, &device, interval));
        let (device, sampler, image) = (device.ordinal as usize, Handle::default(), Vec::new());
        let image_samples = MIN_IMAGE_SAMPLES.max(IMAGE_SPAN.div_duration_f32(interval) as u32);
        let mut this = Sampler {
            profiler,
            catalog,
            device,
            trigger,
            sampler,
            names,
            config,
            image,
            image_samples,
            skip_next: true,
        };
        this.begin()?;
        Ok(this)
    }

    /// The samples completed since the previous call. Call it about ten times a second.
    pub fn poll(&mut self) -> Result<Samples, Error> {
        let mut found = Samples::default();
        match self.decode(&mut found) {
            // CUPTI never recovers from a failed decode, but a new session works. One that gave no sample is final.
            Err(_) if !self.skip_next => {
                self.end();
                self.begin()?;
                Ok(Samples {
                    overflowed: true,
                    ..found
                })
            }
            outcome => outcome.map(|()| found),
        }
    }

    fn decode(&mut self, found: &mut Samples) -> Result<(), Error> {
        const OUT_OF_MEMORY: u32 = 8;
        let (sampler, image, size) = (self.sampler, self.image.as_mut_ptr(), self.image.len());
        let mut decode = calls::Decode {
            sampler,
            image,
            size,
            ..Default::default()
        };
        match self
            .profiler
            .cupti
            .profile("cuptiPmSamplingDecodeData", &mut decode)
        {
            Err(error) if error.code != Some(OUT_OF_MEMORY) => return Err(error.into()),
            outcome => found.overflowed |= outcome.is_err() || decode.overflow != 0,
        }
        let mut info = calls::DataInfo {
            image,
            size,
            ..Default::default()
        };
        self.profiler
            .cupti
            .profile("cuptiPmSamplingGetCounterDataInfo", &mut info)?;
        // CUPTI doesn't say that the image filled, so go by the count.
        found.overflowed |= info.completed + 1 >= self.image_samples as usize;
        for index in usize::from(self.skip_next)..info.completed {
            found.samples.push(self.sample(index)?);
        }
        if info.completed > 0 {
            self.skip_next = false;
            self.clear_image()?;
        }
        Ok(())
    }

    /// Stops sampling, and gives the last samples.
    pub fn stop(mut self) -> Result<Samples, Error> {
        self.control("cuptiPmSamplingStop")?;
        let mut found = Samples::default();
        let failed = self.decode(&mut found).is_err();
        Ok(Samples {
            overflowed: found.overflowed || failed,
            ..found
        })
    }

    fn begin(&mut self) -> Result<(), Error> {
        let mut enable = calls::Enable {
            device: self.device,
            ..Default::default()
        };
        self.profiler
            .cupti
            .profile("cuptiPmSamplingEnable", &mut enable)?;
        (self.sampler, self.skip_next) = (enable.sampler, true);
        self.configure()?;
        self.control("cuptiPmSamplingStart")
    }

    fn end(&mut self) {
        if !self.sampler.is_null() {
            // Stopping fails harmlessly where `stop` came first.
            let _ = self.control("cuptiPmSamplingStop");
            let _ = self.control("cuptiPmSamplingDisable");
            self.sampler = Handle::default();
        }
    }

    fn configure(&mut self) -> Result<(), Error> {
        let (trigger, interval) = self.trigger;
        let (sampler, cupti) = (self.sampler, &self.profiler.cupti);
        let (size, image, hardware_buffer_bytes) = (
            self.config.len(),
            self.config.as_ptr(),
            HARDWARE_BUFFER_BYTES,
        );
        let mut set = calls::SetConfig {
            sampler,
            size,
            image,
            hardware_buffer_bytes,
            interval,
            trigger,
            ..Default::default()
        };
        cupti.profile("cuptiPmSamplingSetConfig", &mut set)?;
        let list = &self.names.pointers;
        let (names, count) = (list.as_ptr(), list.len());
        let mut data = calls::DataSize {
            sampler,
            names,
            count,
            max_samples: self.image_samples,
            ..Default::default()
        };
        cupti.profile("cuptiPmSamplingGetCounterDataSize", &mut data)?;
        self.image = vec![0; data.size];
        self.clear_image()
    }

    fn clear_image(&mut self) -> Result<(), Error> {
        let (size, image) = (self.image.len(), self.image.as_mut_ptr());
        let mut call = calls::Image {
            object: self.sampler,
            size,
            image,
            ..Default::default()
        };
        Ok(self
            .profiler
            .cupti
            .profile("cuptiPmSamplingCounterDataImageInitialize", &mut call)?)
    }

    fn sample(&self, index: usize) -> Result<Sample, Error> {
        let (cupti, image, size) = (&self.profiler.cupti, self.image.as_ptr(), self.image.len());
        let mut times = calls::SampleInfo {
            sampler: self.sampler,
            image,
            size,
            index,
            ..Default::default()
        };
        cupti.profile("cuptiPmSamplingCounterDataGetSampleInfo", &mut times)?;
        let list = &self.names.pointers;
        let mut sample = Sample {
            start: times.start,
            end: times.end,
            values: vec![0.0; list.len()],
        };
        let (host, names, count, values) = (
            self.catalog.host,
            list.as_ptr(),
            list.len(),
            sample.values.as_mut_ptr(),
        );
        let mut evaluate = calls::Evaluate {
            host,
            image,
            size,
            index,
            names,
            count,
            values,
            ..Default::default()
        };
        cupti.profile("cuptiProfilerHostEvaluateToGpuValues", &mut evaluate)?;
        Ok(sample)
    }

    fn control(&self, function: &'static str) -> Result<(), Error> {
        Ok(self.profiler.cupti.profile(
            function,
            &mut calls::Object {
                object: self.sampler,
                ..Default::default()
            },
        )?)
    }
}

/// The trigger mode and its interval. Turing and GA100 can only count clock cycles, so there the interval is nominal.
fn trigger(profiler: &Profiler, device: &Device, interval: Duration) -> (u32, u64) {
    const SYSTEM_CLOCK_CYCLES: u32 = 0;
    const NANOSECONDS: u32 = 1;
    const CLOCK_RATE_KHZ: u32 = 13;
    let nanoseconds = interval.as_nanos() as u64;
    let counts_cycles = profiler
        .driver
        .filter(|_| device.compute_capability <= (8, 0));
    match counts_cycles.and_then(|driver| driver.attribute(device.ordinal, CLOCK_RATE_KHZ).ok()) {
        Some(kilohertz) => (
            SYSTEM_CLOCK_CYCLES,
            nanoseconds * kilohertz as u64 / 1_000_000,
        ),
        None => (NANOSECONDS, nanoseconds),
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.end();
    }
}
