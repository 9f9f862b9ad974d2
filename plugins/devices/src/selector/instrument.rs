//! Rewrites a syntax tree so that evaluating it charges its cost, which the interpreter does not track.
//!
//! - Each node has a static cost. That of a loop's body is charged for every iteration before the loop starts,
//!   so it also covers the nodes that end in an error.
//! - Each value that can be large is charged by its size before an operator, a function or a variable gets it.
//! - Each function that does more than linear work is charged before the call.
//!
//! The inserted functions have names that begin with `@`, which an expression cannot spell.

use std::mem;

use cel::{
    DeclarationError, Env, ExecutionError, IdedExpr,
    common::{
        ast::{CallExpr, EntryExpr, Expr, LiteralValue, SelectExpr, operators},
        types::{CelDouble, CelInt, CelString, DYN_TYPE, INT_TYPE, Kind},
        value::CowVal,
    },
};

use super::{
    cost::{self, BYTES_PER_UNIT},
    library::downcast,
    optionals,
    program::get_environment,
};

const NODE_COST: usize = 2;
/// Finding an overload, which operators do not need.
const DISPATCH_COST: usize = 4;
const MAX_ESTIMATED_ARGUMENTS: usize = 4;

const CHARGE_VALUE: &str = "@charge_value";
const CHARGE_CONTAINER: &str = "@charge_container";
const CHARGE_INDEX: &str = "@charge_index";
const CHARGE_LOOP: &str = "@charge_loop";
const CHARGE_CALL: &str = "@charge_call";

/// The operators whose result is a scalar.
const SCALAR_OPERATORS: [&str; 16] = [
    operators::LOGICAL_AND,
    operators::LOGICAL_OR,
    operators::LOGICAL_NOT,
    operators::NOT_STRICTLY_FALSE,
    operators::EQUALS,
    operators::NOT_EQUALS,
    operators::LESS,
    operators::LESS_EQUALS,
    operators::GREATER,
    operators::GREATER_EQUALS,
    operators::IN,
    operators::NEGATE,
    operators::SUBSTRACT,
    operators::MULTIPLY,
    operators::DIVIDE,
    operators::MODULO,
];

type Evaluated<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// Returns the static cost of `root` without its loops' iterations.
pub fn instrument_tree(root: &mut IdedExpr, env: &Env) -> usize {
    Instrumenter { env, scope_depth: 0 }.visit_node(root, CHARGE_VALUE)
}

#[derive(Clone, Copy)]
struct Instrumenter<'a> {
    env: &'a Env,
    /// Looking up a variable visits each enclosing scope.
    scope_depth: usize,
}

impl Instrumenter<'_> {
    /// Passes the value of `node` through the function `charge`, and returns the static cost.
    fn visit_node(self, node: &mut IdedExpr, charge: &str) -> usize {
        let is_free = match &node.expr {
            Expr::Literal(_) => charge != CHARGE_INDEX,
            // An accumulator is a scalar or is extended in place, which requires its exact form.
            Expr::Ident(name) => name == "@result",
            Expr::Select(select) => select.test,
            Expr::Call(call) => charge != CHARGE_INDEX && SCALAR_OPERATORS.contains(&&*call.func_name),
            _ => false,
        };
        let cost = self.visit_children(node);
        if is_free {
            return cost;
        }
        wrap_in_call(node, charge, None);
        cost + NODE_COST
    }

    fn visit_children(self, node: &mut IdedExpr) -> usize {
        optionals::expand_fallback(node);
        let visit_value = |child: &mut IdedExpr| self.visit_node(child, CHARGE_VALUE);
        let cost = match &mut node.expr {
            Expr::Unspecified => 0,
            Expr::Literal(literal) => cost::measure_value(literal.to_val().as_ref()),
            Expr::Ident(name) => name.len() / BYTES_PER_UNIT + self.scope_depth / 2,
            // The name of a type, such as `net.IP`, resolves only as a whole.
            Expr::Select(select) if self.is_type_name(select) => self.scope_depth,
            Expr::Select(select) => {
                select.field.len() / BYTES_PER_UNIT + self.visit_node(&mut select.operand, CHARGE_CONTAINER)
            }
            Expr::List(list) => list.elements.iter_mut().map(|it| NODE_COST + visit_value(it)).sum(),
            Expr::Map(map) => (map.entries.iter_mut())
                .map(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(it) => {
                        2 * NODE_COST + visit_value(&mut it.key) + visit_value(&mut it.value)
                    }
                    EntryExpr::StructField(it) => visit_value(&mut it.value),
                })
                .sum(),
            // No struct type is declared, so the fields are never evaluated.
            Expr::Struct(literal) => literal.type_name.len() / BYTES_PER_UNIT,
            Expr::Call(call) => self.visit_call(call),
            Expr::Comprehension(comprehension) => {
                let inner = Self { scope_depth: self.scope_depth + 1, ..self };
                let names = [&comprehension.iter_var, &comprehension.accu_var];
                let names = names.into_iter().chain(&comprehension.iter_var2);
                let binding_cost: usize = names.map(|name| 1 + name.len() / BYTES_PER_UNIT).sum();
                let iteration_cost = binding_cost
                    + inner.visit_children(&mut comprehension.loop_cond)
                    + inner.visit_step(&mut comprehension.loop_step);
                let range_cost = self.visit_children(&mut comprehension.iter_range);
                wrap_in_call(&mut comprehension.iter_range, CHARGE_LOOP, Some(iteration_cost));
                binding_cost
                    + range_cost
                    + visit_value(&mut comprehension.accu_init)
                    + inner.visit_node(&mut comprehension.result, CHARGE_VALUE)
            }
        };
        NODE_COST + cost
    }

    fn is_type_name(self, select: &SelectExpr) -> bool {
        matches!(&select.operand.expr, Expr::Ident(namespace)
            if self.env.types().find_type(&format!("{namespace}.{}", select.field)).is_some())
    }

    /// Keeps the forms `guard ? step : @result` and `@result + [element]`, which run in linear time.
    fn visit_step(self, step: &mut IdedExpr) -> usize {
        let Expr::Call(call) = &mut step.expr else { return self.visit_children(step) };
        match (&*call.func_name, &mut *call.args) {
            (operators::CONDITIONAL, [guard, step, _]) => {
                self.visit_node(guard, CHARGE_VALUE) + self.visit_step(step)
            }
            (operators::ADD, [_, addend]) => cost::ELEMENT_COST + self.visit_children(addend),
            _ => self.visit_children(step),
        }
    }

    fn visit_call(self, call: &mut CallExpr) -> usize {
        // In `sets.contains(a, b)` the target is part of the function's name.
        if let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr)
            && let name = format!("{}.{}", namespace.trim_start_matches('.'), call.func_name)
            && self.env.function(&name).is_some()
        {
            (call.func_name, call.target) = (name, None);
        }
        let name = call.func_name.trim_start_matches('.').to_owned();
        let is_member = call.target.is_some();
        let mut cost = name.len() / BYTES_PER_UNIT + self.env.function(&name).map_or(0, |_| DISPATCH_COST);
        for (index, argument) in call.target.as_deref_mut().into_iter().chain(&mut call.args).enumerate() {
            let is_string_literal = matches!(argument.expr, Expr::Literal(LiteralValue::String(_)));
            let charge = match (&*name, index) {
                (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT | "size", 0) => {
                    CHARGE_CONTAINER
                }
                (operators::INDEX | operators::OPT_INDEX, _) if !is_string_literal => CHARGE_INDEX,
                _ => CHARGE_VALUE,
            };
            cost += self.visit_node(argument, charge);
        }
        if cost::find_estimator(&name).is_some() {
            let callee = [LiteralValue::String(name.into()), LiteralValue::Int(i64::from(is_member).into())];
            let target = call.target.take().map(|target| *target);
            call.args.splice(..0, callee.map(build_literal).into_iter().chain(target));
            call.func_name = CHARGE_CALL.into();
            cost += 2 * NODE_COST;
        }
        cost
    }
}

fn build_literal(value: LiteralValue) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Literal(value) }
}

fn wrap_in_call(node: &mut IdedExpr, function: &str, number: Option<usize>) {
    let number = number.map(|number| build_literal(LiteralValue::Int((number as i64).into())));
    let args = [mem::take(node)].into_iter().chain(number).collect();
    node.expr = Expr::Call(CallExpr { func_name: function.into(), target: None, args });
}

pub fn declare_functions(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload(CHARGE_VALUE, CHARGE_VALUE, vec![DYN_TYPE], charge_value)?;
    env.add_overload(CHARGE_CONTAINER, CHARGE_CONTAINER, vec![DYN_TYPE], charge_container)?;
    env.add_overload(CHARGE_INDEX, CHARGE_INDEX, vec![DYN_TYPE], charge_index)?;
    env.add_overload(CHARGE_LOOP, CHARGE_LOOP, vec![DYN_TYPE, INT_TYPE], charge_loop)?;
    (0..=MAX_ESTIMATED_ARGUMENTS).try_for_each(|count| {
        let parameters: Vec<_> = (0..count + 2).map(|_| DYN_TYPE).collect();
        env.add_overload(CHARGE_CALL, &format!("{CHARGE_CALL}_{count}"), parameters, charge_call)
    })
}

fn charge_value<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let value = arguments.into_iter().next().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    cost::charge(cost::measure_value(value.as_ref())).map(|()| value)
}

/// Indexing a list or a map that a variable holds, or taking its size, copies nothing.
fn charge_container<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let is_free =
        |it: &mut CowVal| it.is_borrowed() && matches!(it.get_type().kind(), Kind::List | Kind::Map);
    arguments.pop_if(is_free).map_or_else(|| charge_value(arguments), Ok)
}

/// The interpreter's own error for a fractional index holds a copy of the whole list.
fn charge_index<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    match downcast::<CelDouble>(arguments.first()) {
        Ok(index) if index.fract() != 0.0 || index.abs() > f64::from(u32::MAX) => {
            Err(ExecutionError::function_error("index", format!("{:e} is not a valid index", **index)))
        }
        _ => charge_value(arguments),
    }
}

/// The arguments are the range and the static cost of one iteration.
fn charge_loop<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let iteration_cost = **downcast::<CelInt>(arguments.last())? as usize;
    let range = charge_value(arguments)?;
    cost::charge(cost::get_length(range.as_ref()).saturating_mul(iteration_cost)).map(|()| range)
}

/// The arguments are a function's name, 1 if it is a method or else 0, and then its own arguments.
fn charge_call<'b, 'v>(mut callee: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let arguments = callee.split_off(2);
    let name = downcast::<CelString>(callee.first())?.inner();
    let is_member = **downcast::<CelInt>(callee.last())? == 1;
    let declaration = get_environment().ok().and_then(|env| env.function(name));
    let Some(function) = declaration.and_then(|it| it.find_overload(is_member, &arguments)) else {
        let types = arguments.iter().map(|it| it.get_type().name().into()).collect();
        return Err(ExecutionError::no_such_overload(name, types));
    };
    cost::charge(cost::find_estimator(name).map_or(0, |estimate| estimate(&arguments)))?;
    function(arguments)
}
