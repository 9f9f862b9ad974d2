//! `quantity` and its methods.

use cel::{
    Env,
    common::{
        types::{CelBool, CelDouble, CelInt, CelString, INT_TYPE, STRING_TYPE},
        value::Val,
    },
};

use super::{Declared, declare_comparisons, failed};
use crate::api::Amount;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(pub Amount);

opaque_value!(Quantity, "kubernetes.Quantity");

pub fn declare_functions(env: &mut Env) -> Declared {
    let quantity = || Quantity::cel_type().to_owned();
    declare!(env, "quantity"(STRING_TYPE), |text: CelString| Quantity(
        text.parse().map_err(failed("quantity"))?
    ));
    declare!(env, "isQuantity"(STRING_TYPE), |text: CelString| CelBool::from(text.parse::<Amount>().is_ok()));
    declare!(env, "sign"(quantity()), |it: Quantity| CelInt::from(it.0.0.signum() as i64));
    declare!(env, Quantity."sign"(), |it: Quantity| CelInt::from(it.0.0.signum() as i64));
    declare!(env, Quantity."isInteger"(), |it: Quantity| CelBool::from(it.0.whole_units().is_some()));
    declare!(env, Quantity."asInteger"(), |it: Quantity| {
        CelInt::from(it.0.whole_units().ok_or("not an integer").map_err(failed("asInteger"))?)
    });
    declare!(env, Quantity."asApproximateFloat"(), |it: Quantity| CelDouble::from(it.0.to_f64()));
    declare!(env, Quantity."add"(quantity()), |a: Quantity, b: Quantity| Quantity(a.0.plus(b.0)));
    declare!(env, Quantity."sub"(quantity()), |a: Quantity, b: Quantity| Quantity(a.0.minus(b.0)));
    declare!(env, Quantity."add"(INT_TYPE), |a: Quantity, b: CelInt| Quantity(a.0.plus(Amount::from_units(**b))));
    declare!(env, Quantity."sub"(INT_TYPE), |a: Quantity, b: CelInt| Quantity(a.0.minus(Amount::from_units(**b))));
    declare_comparisons::<Quantity>(env)
}
