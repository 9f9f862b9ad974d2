//! One line on a terminal that says how a long run is going.

use std::{
    env,
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

/// A run that ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(100);
const CLEAR_LINE: &str = "\r\x1b[K";

/// Writes to standard error if that is a terminal, and wipes its line when it is dropped.
pub struct Progress {
    next: Option<Instant>,
    is_shown: bool,
}

impl Default for Progress {
    fn default() -> Self {
        let is_watched = io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { next: is_watched.then(|| Instant::now() + DELAY), is_shown: false }
    }
}

impl Progress {
    /// Cheap enough to call for every pod.
    pub fn show(&mut self, line: impl FnOnce() -> String) {
        if self.next.is_some_and(|next| next <= Instant::now()) {
            io::stderr().write_all(format!("{CLEAR_LINE}{}", line()).as_bytes()).ok();
            (self.next, self.is_shown) = (Some(Instant::now() + INTERVAL), true);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            io::stderr().write_all(CLEAR_LINE.as_bytes()).ok();
        }
    }
}
