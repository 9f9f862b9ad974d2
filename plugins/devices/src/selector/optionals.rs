//! Makes `or` and `orValue` evaluate their argument only if it is needed, as they do in Kubernetes.

use std::mem;

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, Expr, ListExpr, LiteralValue, operators},
};

/// An expression cannot spell it.
const VARIABLE: &str = "@optional";

/// Rewrites `a.orValue(b)` as `cel.bind(v, a, v.hasValue() ? v.value() : b)`, and `a.or(b)` likewise.
pub fn expand_fallback(node: &mut IdedExpr) {
    let Expr::Call(CallExpr { func_name, target: Some(target), args }) = &mut node.expr else { return };
    let ("or" | "orValue", [fallback]) = (func_name.as_str(), args.as_mut_slice()) else { return };
    let build = |expr| IdedExpr { id: 0, expr };
    let variable = || build(Expr::Ident(VARIABLE.into()));
    let call_method = |name: &str| {
        build(Expr::Call(CallExpr {
            func_name: name.into(),
            target: Some(variable().into()),
            args: Vec::new(),
        }))
    };
    let present = if func_name == "or" { variable() } else { call_method("value") };
    let args = vec![call_method("hasValue"), present, mem::take(fallback)];
    node.expr = Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: build(Expr::List(ListExpr::new(Vec::new()))),
        iter_var: "@unused".into(),
        iter_var2: None,
        accu_var: VARIABLE.into(),
        accu_init: mem::take(target),
        loop_cond: build(Expr::Literal(LiteralValue::Boolean(false.into()))),
        loop_step: variable(),
        result: build(Expr::Call(CallExpr { func_name: operators::CONDITIONAL.into(), target: None, args })),
    }));
}
