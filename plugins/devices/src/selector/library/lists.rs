//! Kubernetes' list methods: `isSorted`, `sum`, `min`, `max`, `indexOf`, `lastIndexOf` and `includes`, and
//! those that give or take optionals.

use std::cmp::Ordering;

use cel::{
    Env, ExecutionError,
    common::{
        functions::Function,
        types::{CelBool, CelInt, CelList, CelOptional, DYN_TYPE, LIST_TYPE},
        value::{CowVal, Val},
    },
};

use super::{Declared, downcast, failed};
use crate::selector::cost;

type Evaluated<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub fn declare_functions(env: &mut Env) -> Declared {
    let methods: [(&str, _, _, Function); 10] = [
        ("isSorted", LIST_TYPE, vec![], is_sorted),
        ("sum", LIST_TYPE, vec![], sum_elements),
        ("min", LIST_TYPE, vec![], |arguments| find_extreme(&arguments, "min", Ordering::Less)),
        ("max", LIST_TYPE, vec![], |arguments| find_extreme(&arguments, "max", Ordering::Greater)),
        ("indexOf", LIST_TYPE, vec![DYN_TYPE], |arguments| Ok(box_index(find_indices(&arguments)?.next()))),
        ("lastIndexOf", LIST_TYPE, vec![DYN_TYPE], |arguments| {
            Ok(box_index(find_indices(&arguments)?.next_back()))
        }),
        ("first", LIST_TYPE, vec![], |arguments| {
            Ok(box_optional(downcast::<CelList>(arguments.first())?.first()))
        }),
        ("last", LIST_TYPE, vec![], |arguments| {
            Ok(box_optional(downcast::<CelList>(arguments.first())?.last()))
        }),
        ("unwrapOpt", LIST_TYPE, vec![], unwrap_optionals),
        ("includes", DYN_TYPE, vec![DYN_TYPE], includes_value),
    ];
    env.add_overload("optional.unwrap", "optional_unwrap", vec![LIST_TYPE], unwrap_optionals)?;
    methods.into_iter().try_for_each(|(name, target, parameters, function)| {
        env.add_member_overload(name, &format!("kubernetes_list_{name}"), target, parameters, function)
    })
}

fn is_sorted<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    for [left, right] in downcast::<CelList>(arguments.first())?.array_windows() {
        if compare_elements(&**left, &**right)?.is_gt() {
            return Ok(CowVal::owned(CelBool::from(false)));
        }
    }
    Ok(CowVal::owned(CelBool::from(true)))
}

fn sum_elements<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let Some((first, rest)) = downcast::<CelList>(arguments.first())?.split_first() else {
        return Ok(CowVal::owned(CelInt::from(0)));
    };
    let total = rest.iter().try_fold(first.clone(), |total, element| {
        // Strings and lists have an adder too, and each partial sum of them is a copy.
        cost::charge(cost::measure_value(&*total))?;
        let adder = total.as_adder().ok_or("the elements cannot be added").map_err(failed("sum"))?;
        adder.add(&**element).map(CowVal::into_owned)
    });
    total.map(CowVal::Owned)
}

fn find_extreme<'b, 'v>(arguments: &[CowVal<'b, 'v>], name: &str, order: Ordering) -> Evaluated<'b, 'v> {
    let mut elements = downcast::<CelList>(arguments.first())?.iter();
    let mut extreme = elements.next().ok_or("the list is empty").map_err(failed(name))?;
    for element in elements {
        if compare_elements(&**element, &**extreme)? == order {
            extreme = element;
        }
    }
    Ok(CowVal::Owned(extreme.clone()))
}

/// For a target that is not a list, `includes` is equality.
fn includes_value<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let is_included = match find_indices(&arguments) {
        Ok(mut indices) => indices.next().is_some(),
        Err(_) => arguments.first() == arguments.last(),
    };
    Ok(CowVal::owned(CelBool::from(is_included)))
}

/// The indices at which the first argument, a list, holds the second.
fn find_indices(arguments: &[CowVal]) -> Result<impl DoubleEndedIterator<Item = usize>, ExecutionError> {
    let list = downcast::<CelList>(arguments.first())?;
    let value = arguments.get(1).ok_or(ExecutionError::MissingArgumentOrTarget)?;
    Ok((0..list.len()).filter(|&index| list[index].equals(value.as_ref())))
}

#[expect(clippy::borrowed_box, reason = "it is a list's element")]
fn box_optional<'b, 'v>(element: Option<&Box<dyn Val + 'v>>) -> CowVal<'b, 'v> {
    CowVal::owned(element.map_or_else(CelOptional::none, |it| CelOptional::of(it.clone())))
}

fn unwrap_optionals<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let mut values = Vec::new();
    for element in downcast::<CelList>(arguments.first())?.iter() {
        let optional = element.downcast_ref::<CelOptional>().ok_or("an element is not optional");
        values.extend(optional.map_err(failed("unwrap"))?.inner().map(|it| it.clone_as_boxed()));
    }
    Ok(CowVal::owned(CelList::from(values)))
}

fn box_index<'b, 'v>(index: Option<usize>) -> CowVal<'b, 'v> {
    CowVal::owned(CelInt::from(index.map_or(-1, |index| index as i64)))
}

fn compare_elements(left: &dyn Val, right: &dyn Val) -> Result<Ordering, ExecutionError> {
    left.as_comparer().ok_or("the elements have no order").map_err(failed("compare"))?.compare(right)
}
