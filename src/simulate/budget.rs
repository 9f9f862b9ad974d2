//! Limits on the objects that a simulation generates from templates, or copies for added nodes.

use std::fmt::{self, Debug, Write};

use anyhow::{Result, ensure};
use berth_framework::{Interned, Pod, Shape};

pub const MAX_PODS: usize = 500_000;
const MAX_CLAIMS: usize = 500_000;
/// It bounds the time that decoding takes.
const MAX_JSON_GIB: usize = 2;
const MAX_MEMORY_GIB: usize = 1;

/// What has been generated so far, or is certain to be. Each method fails once a total exceeds its limit.
#[derive(Default)]
pub struct Budget {
    pod_count: usize,
    claim_count: usize,
    json_bytes: usize,
    /// An estimate, from the length of the objects' text.
    memory_bytes: usize,
}

impl Budget {
    pub fn add_pods(&mut self, count: usize) -> Result<()> {
        ensure!(add(&mut self.pod_count, count, 1) <= MAX_PODS, "at most {MAX_PODS} pods can be made in all");
        Ok(())
    }

    /// Adds `count` objects that are kept whole, each with `json_bytes` of JSON.
    pub fn add_objects(&mut self, json_bytes: usize, count: usize) -> Result<()> {
        self.add_json(json_bytes, count)?;
        self.add_memory(json_bytes, count)
    }

    pub fn add_claims(&mut self, count: usize) -> Result<()> {
        let total = add(&mut self.claim_count, count, 1);
        ensure!(total <= MAX_CLAIMS, "at most {MAX_CLAIMS} claims can be made from templates");
        Ok(())
    }

    pub fn add_json(&mut self, bytes: usize, count: usize) -> Result<()> {
        let total = add(&mut self.json_bytes, bytes, count);
        ensure!(
            total >> 30 < MAX_JSON_GIB,
            "the objects to be made exceed the limit of {MAX_JSON_GIB} GiB of JSON"
        );
        Ok(())
    }

    /// Adds what `count` replicas of `pod` do not share. Their PersistentVolumeClaims are separate objects.
    pub fn add_replicas(&mut self, pod: &Pod, count: usize) -> Result<()> {
        let template_count = pod.device_claims.iter().filter(|claim| claim.template.is_some()).count();
        self.add_claims(template_count.saturating_mul(count))?;
        let Pod { uid, name, own_labels, volumes, device_claims, extras, .. } = pod;
        let own_bytes = estimate_size(&(uid, name, own_labels, volumes, device_claims, extras));
        self.add_memory(own_bytes + pod.json().map_or(0, |json| json.get().len()), count)
    }

    /// For pods that each have a shape of their own, as a DaemonSet's do.
    pub fn add_shapes(&mut self, shape: &Interned<Shape>, count: usize) -> Result<()> {
        self.add_memory(estimate_size(&**shape), count)
    }

    fn add_memory(&mut self, bytes: usize, count: usize) -> Result<()> {
        let total = add(&mut self.memory_bytes, bytes, count);
        ensure!(
            total >> 30 < MAX_MEMORY_GIB,
            "the objects to be made exceed the limit of {MAX_MEMORY_GIB} GiB of memory"
        );
        Ok(())
    }
}

/// Adds `amount` times `count` to `total`, and returns the new total.
fn add(total: &mut usize, amount: usize, count: usize) -> usize {
    *total = total.saturating_add(amount.saturating_mul(count));
    *total
}

/// The length of the `Debug` output, which grows with every list and string in `value`.
fn estimate_size(value: &impl Debug) -> usize {
    struct ByteCounter(usize);

    impl Write for ByteCounter {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 += text.len();
            Ok(())
        }
    }

    let mut counter = ByteCounter(0);
    write!(counter, "{value:?}").ok();
    counter.0
}
