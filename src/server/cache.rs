//! Remembers access decisions briefly, to spare the API server two reviews per request.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ring::digest::{Context, SHA256};

const CAPACITY: usize = 1024;

/// A digest of a token and a path, so that no token outlives its request.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key(Box<[u8]>);

impl Key {
    pub fn new(token: Option<&str>, path: &str) -> Self {
        let mut digest = Context::new(&SHA256);
        digest.update(&path.len().to_le_bytes());
        digest.update(path.as_bytes());
        digest.update(token.unwrap_or_default().as_bytes());
        Self(digest.finish().as_ref().into())
    }
}

pub struct Cache<V> {
    lifetime: Duration,
    entries: HashMap<Key, (V, Instant)>,
}

impl<V: Clone> Cache<V> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, entries: HashMap::new() }
    }

    pub fn get(&self, key: &Key, now: Instant) -> Option<V> {
        self.entries.get(key).filter(|(_, expiry)| now < *expiry).map(|(value, _)| value.clone())
    }

    /// A cache full of live entries drops the new one, which costs no more than another review.
    pub fn insert(&mut self, key: Key, value: V, now: Instant) {
        self.entries.retain(|_, (_, expiry)| now < *expiry);
        if self.entries.len() < CAPACITY {
            self.entries.insert(key, (value, now + self.lifetime));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_secs(10);

    #[test]
    fn an_entry_serves_one_token_and_path_until_it_expires() {
        let (mut cache, now) = (Cache::new(LIFETIME), Instant::now());
        let key = Key::new(Some("token"), "/metrics");
        cache.insert(key.clone(), 1, now);
        assert_eq!(cache.get(&key, now + LIFETIME / 2), Some(1));
        assert_eq!(cache.get(&key, now + LIFETIME), None);
        for (token, path) in [(None, "/metrics"), (Some("token"), "/readyz"), (Some("stoken"), "/metric")] {
            assert_eq!(cache.get(&Key::new(token, path), now), None);
        }
    }

    #[test]
    fn stays_bounded_and_reuses_expired_room() {
        let (mut cache, now) = (Cache::new(LIFETIME), Instant::now());
        for index in 0..=CAPACITY {
            cache.insert(Key::new(None, &index.to_string()), (), now);
        }
        assert_eq!(cache.entries.len(), CAPACITY);
        cache.insert(Key::new(None, "/metrics"), (), now + LIFETIME);
        assert_eq!(cache.entries.len(), 1);
    }
}
