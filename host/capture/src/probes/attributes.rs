//! The attributes of each GPU, which cuhost asks of the driver since CUPTI has no records of them.

use cuhost_cupti::Driver;
use cuhost_events::id;
use cuhost_events::kinds::device_attribute;
use rustc_hash::FxHashMap;
use tracing::debug;

use crate::ingest::Output;
use crate::plan::Plan;

struct Attribute {
    number: u32,
    name: String,
    value: i32,
}

#[derive(Default)]
pub struct DeviceAttributes {
    by_device: FxHashMap<u64, Vec<Attribute>>,
}

impl DeviceAttributes {
    /// Loads the driver only where the attributes are wanted.
    pub fn query(plan: &Plan) -> DeviceAttributes {
        let mut all = DeviceAttributes::default();
        if !plan.delivers(device_attribute::KIND) {
            return all;
        }
        let driver = match Driver::load() {
            Ok(driver) => driver,
            Err(cause) => {
                debug!(%cause, "cannot ask the driver for the GPUs' attributes");
                return all;
            }
        };
        for gpu in driver.devices().unwrap_or_default() {
            let attributes = all.by_device.entry(id::of_device(gpu.uuid)).or_default();
            for (number, name, value) in driver.attributes(gpu.ordinal) {
                attributes.push(Attribute {
                    number,
                    name,
                    value,
                });
            }
        }
        all
    }

    /// Adds the rows of a device that `process` has found.
    pub fn add_rows(&self, process: u64, device: u64, out: &mut Output) {
        let Some(attributes) = self.by_device.get(&device) else {
            let reason = "cuhost itself can't see this GPU; check CUDA_VISIBLE_DEVICES";
            out.unavailable(Some(process), device_attribute::KIND.name(), reason);
            return;
        };
        for attribute in attributes {
            let name = out.intern(&attribute.name);
            out.row(device_attribute::KIND)
                .set(device_attribute::PROCESS, process)
                .set(device_attribute::DEVICE, device)
                .set(device_attribute::ATTRIBUTE, attribute.number)
                .set(device_attribute::NAME, name)
                .set(device_attribute::VALUE, attribute.value.into());
        }
    }
}
