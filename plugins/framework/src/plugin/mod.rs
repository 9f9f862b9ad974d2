//! The extension points: one trait for each, with an outcome type that fits it.
//!
//! Every hook runs on the engine's thread and must not block. A hook that needs I/O returns a [`Task`].

mod binding;
mod curve;
mod cycle;
mod extender;
mod filter;
mod grouping;
mod hooks;
mod obstacle;
mod queueing;
mod score;

pub use binding::{Bind, BindOutcome, Denial, Permit, Permitted, PostBind, PreBind, Reserve, Task};
pub use curve::{Curve, CurvePoint};
pub use cycle::{Cycle, CycleState, Outcome, Refusal};
pub use extender::{Extender, Interest, Review, Vetted};
pub use filter::{Crowd, Filter, Misfit, Nomination, PostFilter, PostFiltered, PreFiltered};
pub use grouping::{GroupTerms, Grouping, Hold, ObjectStatus, PatchType, Progress};
pub use hooks::{Hooks, Instance, Plugin, Point};
pub use obstacle::{Cure, Edit, Failed, Obstacle};
pub use queueing::{Event, PreEnqueue, QueueSort, Queued, Rank, WakeUp};
pub use score::{Feasible, MAX_SCORE, Score, normalize};
