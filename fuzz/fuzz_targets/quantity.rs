//! Parsing must not panic, and the two precisions must agree.

#![no_main]

use berth_framework::Quantity;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let milli = text.parse().ok().map(Quantity::exact_milli);
    match Quantity::parse_nano(text.trim()) {
        Ok(i128::MAX) => assert!(milli.is_some_and(|milli| milli >= i128::MAX as u128 / 1_000_000)),
        Ok(nano @ 0..) => {
            assert_eq!(milli, Some(nano.unsigned_abs().div_ceil(1_000_000)));
            assert_eq!(Quantity::parse_nano(&format!("{nano}n")), Ok(nano));
        }
        _ => assert_eq!(milli, None),
    }
});
