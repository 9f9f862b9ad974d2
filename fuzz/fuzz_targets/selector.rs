//! Any expression must compile and evaluate without a panic, within the fuzzer's time and memory limits.

#![no_main]

const SLICE: &str = r#"{"spec": {"driver": "d", "devices": [{
    "name": "gpu-0",
    "attributes": {"s": {"string": "a100"}, "v": {"version": "1.2.3-rc.1"}, "b": {"bool": true}, "e/i": {"int": 1}},
    "capacity": {"m": {"value": "1.5Gi"}}
}]}}"#;

libfuzzer_sys::fuzz_target!(|expression: &str| {
    _ = berth_devices::evaluate_selector(expression, SLICE);
});
