//! Bounds the total cost of the selectors that one scheduling attempt evaluates.

use std::cell::{Cell, OnceCell};

use berth_framework::Sym;

use super::cost::MAX_COST;

/// Enough for several ordinary selectors on every device.
const ALLOWANCE_PER_DEVICE: usize = 2_000;
const MAX_ALLOWANCE_PER_EVALUATION: usize = 2_000;

pub struct Budget {
    /// Grows with the cluster, and pays for the first [`MAX_ALLOWANCE_PER_EVALUATION`] units of an evaluation.
    allowance: Cell<usize>,
    /// Pays for the rest. No evaluation starts once it is 0.
    remaining: Cell<usize>,
    interruption: OnceCell<Interruption>,
}

/// Why an attempt stopped evaluating selectors.
#[derive(Clone, Debug, PartialEq)]
pub enum Interruption {
    /// Results are cached, so the next attempt gets further.
    BudgetExhausted,
    /// One evaluation failed with this cause. Trying other devices would repeat its cost.
    CostLimitExceeded(Sym),
}

impl Budget {
    pub fn new(device_count: usize) -> Self {
        Self {
            allowance: Cell::new(device_count.saturating_mul(ALLOWANCE_PER_DEVICE)),
            remaining: Cell::new(MAX_COST / 2),
            interruption: OnceCell::new(),
        }
    }

    /// If this is set, some answer since the budget's creation is not the selector's own.
    pub fn interruption(&self) -> Option<&Interruption> {
        self.interruption.get()
    }

    pub(super) fn check_remaining(&self) -> Result<(), Sym> {
        if self.remaining.get() > 0 {
            return Ok(());
        }
        self.interrupt(Interruption::BudgetExhausted);
        Err("the attempt's cost budget is exhausted".into())
    }

    pub(super) fn spend(&self, cost: usize) {
        let covered = cost.min(MAX_ALLOWANCE_PER_EVALUATION).min(self.allowance.get());
        self.allowance.update(|allowance| allowance - covered);
        self.remaining.update(|remaining| remaining.saturating_sub(cost - covered));
    }

    pub(super) fn interrupt(&self, interruption: Interruption) {
        self.remaining.set(0);
        _ = self.interruption.set(interruption);
    }
}
