use berth_framework::{Cycle, Feasible, Hooks, MAX_SCORE, NodeView, Plugin, Reads, Score, Sym};

/// Up to this many bytes, having the images earns nothing.
const NEGLIGIBLE_BYTES: i64 = 23 << 20;
/// At this many bytes for each container, it earns the full score.
const FULL_BYTES_PER_CONTAINER: i64 = 1000 << 20;

/// Prefers nodes that already hold the pod's images.
pub struct ImageLocality;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Images {
    /// Sizes are scaled by the share of nodes with the image, so one lucky node does not draw every replica.
    worth: Vec<(Sym, i64)>,
    full_bytes: i64,
}

impl Plugin for ImageLocality {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.cached_score(Reads::Node)
    }
}

impl Score for ImageLocality {
    type State = Images;
    const NORMALIZES: bool = false;

    fn pre_score(&self, cycle: &mut Cycle, _: &Feasible) -> Result<Option<Images>, String> {
        let images = &cycle.pod.shape.images;
        let worth_of = |name: Sym| {
            let spread = cycle.snapshot.image(&name)?;
            let share = spread.nodes as f64 / cycle.snapshot.nodes().len() as f64;
            Some((name, (spread.bytes as f64 * share) as i64))
        };
        let worth: Vec<_> = images.iter().map(with_tag).filter_map(worth_of).collect();
        let full_bytes = FULL_BYTES_PER_CONTAINER * images.len() as i64;
        Ok((!worth.is_empty()).then_some(Images { worth, full_bytes }))
    }

    fn score(&self, images: &Images, node: NodeView) -> i64 {
        let held = images.worth.iter().filter(|(name, _)| node.node().has_image(name));
        let bytes = held.fold(0, |sum: i64, (_, bytes)| sum.saturating_add(*bytes));
        MAX_SCORE * (bytes.clamp(NEGLIGIBLE_BYTES, images.full_bytes) - NEGLIGIBLE_BYTES)
            / (images.full_bytes - NEGLIGIBLE_BYTES)
    }
}

/// Nodes list an untagged image as `:latest`. A colon before the last slash is a registry's port.
fn with_tag(image: &Sym) -> Sym {
    let last_part = image.rsplit('/').next().unwrap_or_default();
    if last_part.contains(':') { image.clone() } else { format!("{image}:latest").into() }
}
