//! Lets replies pile up for a moment during a burst. Waking for each costs more than handling it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

/// Short beside the time that a busy API server takes to answer, so it costs no throughput.
const NAP: Duration = Duration::from_millis(2);

#[derive(Clone, Default)]
pub struct Pace {
    bursting: Arc<AtomicBool>,
}

impl Pace {
    pub(super) fn set_bursting(&self, bursting: bool) {
        self.bursting.store(bursting, Ordering::Relaxed);
    }

    /// For the I/O thread, when it has run out of work.
    pub fn before_waiting(&self) {
        if self.bursting.load(Ordering::Relaxed) {
            thread::sleep(NAP);
        }
    }
}
