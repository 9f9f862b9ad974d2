//! Compiles one selector, and evaluates it for one device.

use std::{
    fmt::{self, Display, Write},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use berth_framework::Sym;
use cel::{Context, DeclarationError, Env, IdedExpr, Value, common::types::CelBool};

use super::{Answer, cost, device, instrument, library};
use crate::api::Traits;

/// The API server's limit, which files have not been through.
const MAX_LENGTH: usize = 10 * 1024;
/// The parser and the interpreter recurse, at worst for each byte, and a stack overflow cannot be caught.
const STACK_PER_BYTE: usize = 32 * 1024;
/// One level of brackets passes through every rule of the grammar, which takes over 170 KiB in a debug build.
const STACK_PER_LEVEL: usize = 256 * 1024;
/// The parser rejects deeper nesting.
const MAX_DEPTH: usize = 96;
/// An error may quote a whole value, and it ends up in the pod's status.
const MAX_ERROR_LENGTH: usize = 200;

pub struct Program {
    root: IdedExpr,
    static_cost: usize,
    stack_size: usize,
}

impl Program {
    pub fn compile(expression: &str) -> Result<Self, Sym> {
        if expression.len() > MAX_LENGTH {
            return Err("the expression is over 10 KiB".into());
        } else if cost::estimate_parsing(expression) > cost::MAX_COST {
            return Err(describe_cost_limit());
        }
        let (env, stack_size) = (get_environment()?, estimate_stack_size(expression));
        run_guarded(stack_size, || {
            let mut root = env.parser().parse(expression).map_err(summarize_error)?;
            let static_cost = instrument::instrument_tree(&mut root, env);
            Ok(Self { root, static_cost, stack_size })
        })
    }

    /// Also returns the cost. If that is above [`cost::MAX_COST`], the answer is an error.
    pub fn evaluate(&self, device: &Traits) -> (Answer, usize) {
        let (answer, cost) = cost::run_metered(|| run_guarded(self.stack_size, || self.execute(device)));
        library::regex::trim_cache(cost > cost::MAX_COST);
        match cost {
            ..=cost::MAX_COST => (answer, cost),
            _ => (Err(describe_cost_limit()), cost),
        }
    }

    fn execute(&self, device: &Traits) -> Answer {
        let device = device::value_of(device).map_err(summarize_error)?;
        cost::charge(self.static_cost + cost::measure_value(&*device)).map_err(summarize_error)?;
        let mut context = Context::with_env(get_environment()?.clone());
        context.add_variable_as_val("device", device);
        let result = Value::resolve_val(&self.root, &context).map_err(summarize_error)?;
        result
            .downcast_ref::<CelBool>()
            .map(|answer| **answer)
            .ok_or_else(|| "the result is not a bool".into())
    }
}

pub fn get_environment() -> Result<&'static Arc<Env>, Sym> {
    static ENVIRONMENT: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| {
        let mut env = library::build_environment()?;
        env.add_extension(instrument::declare_functions).map(|()| Arc::new(env))
    });
    ENVIRONMENT.as_ref().map_err(summarize_error)
}

/// Each opening bracket may add a nesting level.
fn estimate_stack_size(expression: &str) -> usize {
    let max_depth = expression.matches(['(', '[', '{']).count().min(MAX_DEPTH);
    STACK_PER_BYTE * expression.len() + STACK_PER_LEVEL * (max_depth + 1)
}

fn describe_cost_limit() -> Sym {
    format!("the cost limit of {} is exceeded", cost::MAX_COST).into()
}

/// The interpreter can panic on unusual expressions.
fn run_guarded<T>(stack_size: usize, work: impl FnOnce() -> Result<T, Sym>) -> Result<T, Sym> {
    stacker::maybe_grow(stack_size, 2 * stack_size, || catch_unwind(AssertUnwindSafe(work)))
        .unwrap_or_else(|_| Err("the interpreter failed".into()))
}

/// The start of the error's first line. The rest is never formatted.
fn summarize_error(error: impl Display) -> Sym {
    struct Summary(String);

    impl Write for Summary {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            for character in text.chars() {
                if character == '\n' || self.0.len() >= MAX_ERROR_LENGTH {
                    return Err(fmt::Error);
                }
                self.0.push(character);
            }
            Ok(())
        }
    }

    let mut summary = Summary(String::new());
    _ = write!(summary, "{error}");
    summary.0.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_brackets_compile_without_stack_overflow() {
        for (open, close) in [("[", "]"), ("(", ")"), ("{1:", "}"), ("f(", ")"), ("a[", "]"), ("[", "")] {
            for depth in [50, MAX_DEPTH - 2, MAX_DEPTH + 1] {
                let result = Program::compile(&format!("{}1{}", open.repeat(depth), close.repeat(depth)));
                assert!(depth > 50 || close.is_empty() || result.is_ok(), "{open} at depth {depth}");
            }
        }
    }
}
