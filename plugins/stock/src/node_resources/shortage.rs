//! Puts a lack of room into words, with the amounts as a manifest would have them.

use berth_framework::{Obstacle, Sym};

/// A node has `free` of `allocatable` left, which is less than `needed`.
pub fn shortage(resource: &Sym, needed: i64, free: i64, allocatable: i64, node: &Sym) -> Obstacle {
    let text = |amount| quantity(resource, amount);
    let obstacle = Obstacle::new(format!("needs {} {resource}", text(needed)));
    if allocatable == 0 {
        return obstacle.found("node has none");
    }
    // Nodes count bytes to the kibibyte, which nobody wants to read.
    let step = if is_bytes(resource) && needed.min(allocatable) >= 16 << 20 { 1 << 20 } else { 1 };
    let spare = free.max(0) / step * step;
    let mut obstacle = obstacle.found(format!("{} free of {}", text(spare), text(allocatable / step * step)));
    obstacle.gap = (needed - spare) as f64 / needed as f64;
    if spare > 0 {
        let name = resource.clone();
        obstacle = obstacle
            .or_change_pod(format!("request at most {} {resource}", text(spare)), move |pod| {
                pod.requests.exact = pod.requests.exact.with(&name, spare)
            });
    }
    if needed <= allocatable {
        let lacking = needed.saturating_sub(free).saturating_add(step - 1) / step * step;
        let advice = format!("free {} {resource} on {node}", text(lacking));
        obstacle = with_more(obstacle, advice, resource.clone(), lacking);
    }
    obstacle
}

/// A node runs as many pods as it may.
pub fn full_house(free: i64, allocatable: i64, node: &Sym) -> Obstacle {
    let obstacle = Obstacle::new("needs room for one more pod");
    if allocatable == 0 {
        return obstacle.found("node lists no `pods` among its allocatable resources");
    }
    let obstacle = obstacle.found(format!("{} of {allocatable} pods run", allocatable - free));
    with_more(obstacle, format!("take {} pod(s) off {node}", 1 - free), "pods".into(), 1 - free)
}

/// To the filter, room that is freed is the same as room that is added.
fn with_more(obstacle: Obstacle, advice: String, resource: Sym, amount: i64) -> Obstacle {
    obstacle.or_change_node(advice, move |node| {
        let more = node.allocatable.get(&resource).saturating_add(amount);
        node.allocatable = node.allocatable.with(&resource, more).into();
    })
}

fn is_bytes(resource: &str) -> bool {
    matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-")
}

/// The shortest exact form.
fn quantity(resource: &str, amount: i64) -> String {
    const BYTES: [(&str, i64); 7] = [
        ("Ti", 1 << 40),
        ("Gi", 1 << 30),
        ("Mi", 1 << 20),
        ("Ki", 1 << 10),
        ("G", 1_000_000_000),
        ("M", 1_000_000),
        ("", 1),
    ];
    let units: &[_] = match resource {
        "cpu" => &[("", 1000), ("m", 1)],
        _ if is_bytes(resource) => &BYTES,
        _ => &[("", 1)],
    };
    let forms = units.iter().filter(|(_, size)| amount % size == 0);
    forms.map(|(unit, size)| format!("{}{unit}", amount / size)).min_by_key(String::len).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_as_people_write_them() {
        for (resource, amount, expected) in [
            ("cpu", 3000, "3"),
            ("cpu", 2500, "2500m"),
            ("memory", 0, "0"),
            ("memory", 3 << 29, "1536Mi"),
            ("memory", 2_000_000_000, "2G"),
            ("example.com/gpu", 1024, "1024"),
        ] {
            assert_eq!(quantity(resource, amount), expected);
        }
    }

    #[test]
    fn free_memory_rounds_down_and_the_shortfall_up() {
        let obstacle = shortage(&"memory".into(), 2 << 30, (1 << 30) + 5, (4 << 30) + 1024, &"n1".into());
        assert_eq!((&*obstacle.rule, &*obstacle.found), ("needs 2Gi memory", "1Gi free of 4Gi"));
        let advice: Vec<_> = obstacle.cures.iter().map(|cure| &cure.advice).collect();
        assert_eq!(advice, ["request at most 1Gi memory", "free 1Gi memory on n1"]);
    }
}
