//! How many binds to keep under way: as many as the API server takes without slowing down.

use std::time::Duration;

pub const INITIAL_WINDOW: usize = 32;
const MIN_WINDOW: usize = 16;
/// With watches, statuses and events, this stays within the 100 streams of one connection.
const MAX_WINDOW: usize = 56;
/// Binds that take this long on average are queueing in the server, and delay its other clients.
const SLOW: Duration = Duration::from_millis(250);

/// Judged once for each windowful of binds: it grows a little if they went well, and halves if not.
pub struct Window {
    size: usize,
    binds: usize,
    latency: Duration,
    troubled: bool,
}

impl Default for Window {
    fn default() -> Self {
        Self::of(INITIAL_WINDOW)
    }
}

impl Window {
    fn of(size: usize) -> Self {
        Self { size: size.clamp(MIN_WINDOW, MAX_WINDOW), binds: 0, latency: Duration::ZERO, troubled: false }
    }

    /// Returns the new size if it changed.
    pub fn observe(&mut self, latency: Duration, troubled: bool) -> Option<usize> {
        self.binds += 1;
        self.latency += latency;
        self.troubled |= troubled;
        if self.binds < self.size {
            return None;
        }
        let old = self.size;
        *self = Self::of(if self.troubled || self.latency > SLOW * old as u32 { old / 2 } else { old + 4 });
        (self.size != old).then_some(self.size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settle(window: &mut Window, millis: u64, troubled: bool) -> Option<usize> {
        (0..1000).filter_map(|_| window.observe(Duration::from_millis(millis), troubled)).last()
    }

    #[test]
    fn it_yields_to_slow_or_failing_binds_and_recovers() {
        let mut window = Window::default();
        assert_eq!(settle(&mut window, 10, false), Some(MAX_WINDOW));
        assert_eq!(settle(&mut window, 600, false), Some(MIN_WINDOW));
        assert_eq!(settle(&mut window, 10, false), Some(MAX_WINDOW));
        assert_eq!(settle(&mut window, 10, true), Some(MIN_WINDOW));
    }
}
