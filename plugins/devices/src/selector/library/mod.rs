//! The CEL environment: the interpreter's extensions, and the libraries that Kubernetes adds.

use cel::{
    DeclarationError, Env, ExecutionError,
    common::{
        types::{CelBool, CelInt, CelList, CelString, Type},
        value::{CowVal, FromVal, StaticVal, Val},
    },
    extensions::{self, Lists},
};

pub use self::{quantity::Quantity, semver::Version};
use super::cost;

macro_rules! opaque_value {
    ($value:ty, $name:literal) => {
        impl cel::common::value::Val for $value {
            fn get_type(&self) -> &cel::common::types::Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static cel::common::types::Type {
                use cel::common::types::Type;
                static TYPE: Type = Type::new_unspecified_type($name);
                &TYPE
            }

            fn equals(&self, other: &dyn cel::common::value::Val) -> bool {
                other.downcast_ref() == Some(self)
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn cel::common::value::Val + 'v>
            where
                Self: 'v,
            {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn std::any::Any> {
                Some(self)
            }
        }

        impl cel::common::value::StaticVal for $value {}
    };
}

type Declared = Result<(), DeclarationError>;

/// Declares a method of `$target`, or a global function, whose body sees its arguments downcast.
macro_rules! declare {
    ($env:ident, $target:ident.$name:literal($($kind:expr),*), |$($arg:ident: $type:ty),+| $body:expr) => {{
        let kinds: Vec<cel::common::types::Type> = vec![$($kind),*];
        let id = $crate::selector::library::format_overload_id(concat!("member_", $name), [$target::cel_type()].into_iter().chain(&kinds));
        let target = $target::cel_type().to_owned();
        $env.add_member_overload($name, &id, target, kinds, declare!(|$($arg: $type),+| $body))?
    }};
    ($env:ident, $name:literal($($kind:expr),*), |$($arg:ident: $type:ty),+| $body:expr) => {{
        let kinds = vec![$($kind),*];
        $env.add_overload($name, &$crate::selector::library::format_overload_id($name, &kinds), kinds, declare!(|$($arg: $type),+| $body))?
    }};
    (|$($arg:ident: $type:ty),+| $body:expr) => {
        |arguments| {
            let mut arguments = arguments.iter();
            $(let $arg: &$type = $crate::selector::library::downcast(arguments.next())?;)+
            Ok(cel::common::value::CowVal::owned($body))
        }
    };
}

mod format;
mod lists;
mod quantity;
pub mod regex;
mod semver;
pub mod url;

pub fn build_environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib().with_optional_support(true);
    env.add_library(Lists::default().with_max_range_size(cost::MAX_RANGE_SIZE))?;
    for extension in [
        extensions::bindings,
        extensions::network,
        extensions::sets,
        extensions::strings,
        extensions::two_var_comprehensions,
        format::declare_functions,
        lists::declare_functions,
        quantity::declare_functions,
        regex::declare_functions,
        semver::declare_functions,
        url::declare_functions,
    ] {
        env.add_extension(extension)?;
    }
    Ok(env)
}

fn declare_comparisons<T: StaticVal + Ord>(env: &mut Env) -> Declared {
    let same = || T::cel_type().to_owned();
    declare!(env, T."compareTo"(same()), |a: T, b: T| CelInt::from(a.cmp(b) as i64));
    declare!(env, T."isLessThan"(same()), |a: T, b: T| CelBool::from(a < b));
    declare!(env, T."isGreaterThan"(same()), |a: T, b: T| CelBool::from(a > b));
    Ok(())
}

fn format_overload_id<'a>(name: &str, kinds: impl IntoIterator<Item = &'a Type>) -> String {
    kinds.into_iter().fold(name.to_owned(), |id, kind| id + "_" + kind.name())
}

pub fn downcast<'a, 'v, T: FromVal<'a, 'v>>(
    argument: Option<&'a CowVal<'_, 'v>>,
) -> Result<&'a T, ExecutionError> {
    argument.and_then(|value| value.downcast_ref()).ok_or(ExecutionError::MissingArgumentOrTarget)
}

fn failed<E: ToString>(function: &str) -> impl Fn(E) -> ExecutionError {
    move |error| ExecutionError::function_error(function, error)
}

fn collect_strings(strings: impl IntoIterator<Item = impl Into<String>>) -> CelList<'static> {
    let boxed = strings.into_iter().map(|text| Box::new(CelString::from(text.into())) as Box<dyn Val>);
    boxed.collect::<Vec<_>>().into()
}
