use std::{collections::HashMap, time::Duration};

use berth::framework::{
    Cache, Cycle, Event, Handle, Hooks, Index, InvalidArgs, Kind, Labelled, Outcome, Permit, Permitted,
    Plugin, Pod, Refusal, Sym, Uid, Update, WakeUp, Watched,
};
use serde::Deserialize;

const LABEL: &str = "example.com/change";

/// Keeps room for a pod labelled `example.com/change: NAME`, and binds it once the Change of that name, in
/// its namespace, is approved.
pub struct Approval {
    timeout: Duration,
    handle: Handle,
}

/// The plugin's `pluginConfig`. A field that is not here is refused at start-up.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Args {
    timeout_seconds: i64,
}

/// The custom resource, with only the fields that the plugin reads.
#[derive(PartialEq, Deserialize)]
struct Change {
    #[serde(default)]
    spec: ChangeSpec,
}

#[derive(Default, PartialEq, Deserialize)]
struct ChangeSpec {
    approved: Option<bool>,
}

impl Watched for Change {
    const KIND: Kind = Kind { group: "example.com", version: "v1", kind: "Change", plural: "changes" };
}

/// `None` while nobody has decided.
fn decision(pod: &Pod, snapshot: &Cache) -> Option<Result<(), String>> {
    let Some(name) = pod.label(&LABEL.into()) else { return Some(Ok(())) };
    let approved = snapshot.object::<Change>(pod.namespace(), name)?.spec.approved?;
    Some(if approved { Ok(()) } else { Err(format!("change {name} was declined")) })
}

impl Approval {
    pub fn new(args: Args, handle: &Handle) -> Result<Self, InvalidArgs> {
        let seconds = InvalidArgs::check_range("timeoutSeconds", args.timeout_seconds, 1..=900)?;
        handle.watch::<Change>();
        handle.index::<Releaser>();
        Ok(Self { timeout: Duration::from_secs(seconds as u64), handle: handle.clone() })
    }
}

impl Plugin for Approval {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.permit().wake_up()
    }
}

impl Permit for Approval {
    fn permit(&self, cycle: &mut Cycle, _node: &Sym) -> Outcome<Permitted> {
        if let Some(decided) = decision(cycle.pod, cycle.snapshot) {
            return decided.map(|()| Permitted::Now).map_err(Refusal::UnschedulableAndUnresolvable);
        }
        if let Some(mut releaser) = cycle.snapshot.index_mut::<Releaser>() {
            releaser.waiting.insert(cycle.pod.uid.clone(), self.handle.clone());
        }
        Ok(Permitted::Wait(self.timeout))
    }
}

/// A pod that was declined, or has waited too long, is tried again when its Change changes.
impl WakeUp for Approval {
    fn notices(&self, event: &Event) -> bool {
        event.object::<Change>().is_some()
    }

    fn could_cure(&self, _: &Event, pod: &Pod, snapshot: &Cache) -> bool {
        decision(pod, snapshot) == Some(Ok(()))
    }
}

/// Ends the wait of pods whose Change has been decided. An index hears of every update as it is made.
#[derive(Default)]
struct Releaser {
    waiting: HashMap<Uid, Handle>,
}

impl Index for Releaser {
    fn update(&mut self, update: &Update, snapshot: &Cache) {
        match update {
            // A changed pod is placed anew before its old version leaves.
            Update::PodRemoved(pod, _) if snapshot.placement(&pod.uid).is_none() => {
                self.waiting.remove(&pod.uid);
            }
            _ if update.object::<Change>().is_some() => self.waiting.retain(|uid, handle| {
                match snapshot.placement(uid).and_then(|placed| decision(&placed.pod, snapshot)) {
                    None => return true,
                    Some(Ok(())) => handle.allow(uid),
                    Some(Err(why)) => handle.reject(uid, why),
                }
                false
            }),
            _ => {}
        }
    }
}
