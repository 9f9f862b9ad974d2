use std::{any::Any, sync::Arc};

use crate::{Cache, Pod};

/// What a hook knows about one attempt to place one pod.
pub struct Cycle<'a> {
    /// The pod to place.
    pub pod: &'a Arc<Pod>,
    /// The cluster, with its nominated and waiting pods.
    pub snapshot: &'a Cache,
    /// It lasts from PreFilter to PostBind, and is shared by all plugins.
    pub state: &'a mut CycleState,
}

/// Values that hooks pass to later hooks of the same attempt, one of each type.
#[derive(Default)]
pub struct CycleState(Vec<Box<dyn Any>>);

impl CycleState {
    /// Use a type that is private to the plugin, so that no other can replace the value.
    pub fn get<T: 'static>(&self) -> Option<&T> {
        self.0.iter().find_map(|value| value.downcast_ref())
    }

    /// Removes the value and returns it.
    pub fn take<T: 'static>(&mut self) -> Option<T> {
        let at = self.0.iter().position(|value| value.is::<T>())?;
        self.0.swap_remove(at).downcast().ok().map(|value| *value)
    }

    /// Replaces any value of the same type.
    pub fn insert<T: 'static>(&mut self, value: T) {
        self.take::<T>();
        self.0.push(Box::new(value));
    }
}

/// What a hook returns that can stop a pod.
pub type Outcome<T = ()> = Result<T, Refusal>;

/// Why a hook stops a pod, in words for the pod's owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The pod waits for a change that the plugin's [`WakeUp`](crate::WakeUp) accepts. Evictions could help.
    Unschedulable(String),
    /// Likewise, but no eviction could help.
    UnschedulableAndUnresolvable(String),
    /// Something went wrong. The pod is tried again after its backoff.
    Error(String),
}

impl Refusal {
    /// The text, whatever the variant.
    pub fn message(&self) -> &str {
        let (Self::Unschedulable(text) | Self::UnschedulableAndUnresolvable(text) | Self::Error(text)) = self;
        text
    }

    /// The variant's name, as metrics label it.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unschedulable(_) => "Unschedulable",
            Self::UnschedulableAndUnresolvable(_) => "UnschedulableAndUnresolvable",
            Self::Error(_) => "Error",
        }
    }
}
