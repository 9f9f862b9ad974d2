use berth::framework::*;

/// Prefers nodes by their label `example.com/price`, in cents an hour. One without a price comes last.
pub struct Cheapest;

impl Cheapest {
    pub fn new(_: NoArgs, _: &Handle) -> Result<Self, InvalidArgs> {
        Ok(Self)
    }
}

impl Plugin for Cheapest {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.score()
    }
}

impl Score for Cheapest {
    type State = Sym;

    fn pre_score(&self, _: &mut Cycle, _: &Feasible) -> Result<Option<Sym>, String> {
        Ok(Some("example.com/price".into()))
    }

    fn score(&self, key: &Sym, node: NodeView) -> i64 {
        let cents = node.node().label(key).and_then(|price| price.parse::<u32>().ok());
        cents.map_or(0, |cents| 1_000_000 / i64::from(cents.max(1)))
    }

    fn normalize(&self, _: &Sym, scores: &mut [i64]) {
        normalize::min_max(scores);
    }
}
