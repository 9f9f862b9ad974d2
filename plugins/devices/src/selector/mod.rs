//! Evaluates CEL selectors, each once for each distinct device.

mod budget;
mod cost;
mod device;
mod instrument;
mod library;
mod optionals;
mod program;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};

use berth_framework::{Interned, Sym};
use foldhash::{HashMap, HashSet};

pub use self::budget::{Budget, Interruption};
use self::program::Program;
use crate::api::{Selector, Slice, Traits};

/// Claims choose the expressions and drivers the devices, so both need a bound.
const MAX_EXPRESSIONS: usize = 1024;
const MAX_RESULTS: usize = 1 << 20;
/// A program takes up to about 130 times the memory of its expression.
const MAX_COMPILED_LENGTH: usize = 128 * 1024;

/// `Err` says why a selector gave no answer.
pub type Answer = Result<bool, Sym>;

#[derive(Default)]
pub struct Selectors {
    known: RefCell<HashMap<Sym, Known>>,
    /// How many results those hold in all.
    results: Cell<usize>,
    /// At least the total length of the expressions that have a program.
    compiled_length: Cell<usize>,
}

/// An expression, and what it said of each device so far. Sets take half the room of a map.
#[derive(Default)]
struct Known {
    /// `None` until it is needed, and after it was dropped to save memory.
    program: Option<Result<Program, Sym>>,
    matching: HashSet<Interned<Traits>>,
    others: HashSet<Interned<Traits>>,
    failures: HashMap<Interned<Traits>, Failure>,
}

struct Failure {
    cause: Sym,
    exceeds_cost_limit: bool,
}

impl Selectors {
    /// Stops at the first selector that says no, so an earlier one can guard a later one.
    pub fn all_match<'a>(
        &self,
        selectors: impl IntoIterator<Item = &'a Selector>,
        device: &Interned<Traits>,
        budget: &Budget,
    ) -> Answer {
        let mut answers = selectors.into_iter().map(|it| self.matches(it.expression(), device, budget));
        answers.find(|answer| *answer != Ok(true)).unwrap_or(Ok(true))
    }

    fn matches(&self, expression: &Sym, device: &Interned<Traits>, budget: &Budget) -> Answer {
        let mut all = self.known.borrow_mut();
        if let Some(answer) = all.get(expression).and_then(|known| known.recall(device, budget)) {
            return answer;
        }
        budget.check_remaining()?;
        if self.results.get() >= MAX_RESULTS {
            all.clear();
            self.results.set(0);
        } else if all.len() > MAX_EXPRESSIONS {
            // Those that have met many devices, as a class's has, would cost the most to learn again.
            all.retain(|_, known| known.len() > self.results.get() / MAX_EXPRESSIONS * 2 + 1);
            self.results.set(all.values().map(Known::len).sum());
        }
        self.results.update(|count| count + 1);
        if all.get(expression).is_none_or(|known| known.program.is_none()) {
            if self.compiled_length.get() > MAX_COMPILED_LENGTH {
                all.values_mut().for_each(|known| known.program = None);
                self.compiled_length.set(0);
            }
            self.compiled_length.update(|length| length + expression.len());
            budget.spend(cost::estimate_parsing(expression));
        }
        all.entry(expression.clone()).or_default().learn(expression, device, budget)
    }
}

impl Known {
    fn len(&self) -> usize {
        self.matching.len() + self.others.len() + self.failures.len()
    }

    fn recall(&self, device: &Interned<Traits>, budget: &Budget) -> Option<Answer> {
        (self.matching.contains(device).then_some(Ok(true)))
            .or_else(|| self.others.contains(device).then_some(Ok(false)))
            .or_else(|| self.failures.get(device).map(|failure| failure.report(budget)))
    }

    fn learn(&mut self, expression: &str, device: &Interned<Traits>, budget: &Budget) -> Answer {
        let (answer, cost) = match self.program.get_or_insert_with(|| Program::compile(expression)) {
            Ok(program) => program.evaluate(device),
            Err(cause) => (Err(cause.clone()), 1),
        };
        budget.spend(cost);
        match answer {
            Ok(true) => _ = self.matching.insert(device.clone()),
            Ok(false) => _ = self.others.insert(device.clone()),
            Err(cause) => {
                let failure = Failure { cause, exceeds_cost_limit: cost > cost::MAX_COST };
                return self.failures.entry(device.clone()).or_insert(failure).report(budget);
            }
        }
        answer
    }
}

impl Failure {
    fn report(&self, budget: &Budget) -> Answer {
        if self.exceeds_cost_limit {
            budget.interrupt(Interruption::CostLimitExceeded(self.cause.clone()));
        }
        Err(self.cause.clone())
    }
}

/// For the fuzz target: evaluates `expression` for the first device of a ResourceSlice, which is given as JSON.
pub fn evaluate_selector(expression: &str, slice_json: &str) -> Answer {
    let slice: Slice = serde_json::from_str(slice_json).map_err(|error| Sym::from(error.to_string()))?;
    let device = slice.spec.devices.first().ok_or("the ResourceSlice has no device")?;
    Program::compile(expression)?.evaluate(&device.traits).0
}
