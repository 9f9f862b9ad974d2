//! The decoder must not panic and must produce valid JSON, which the model must then read without a panic.

#![no_main]

use berth_framework::{Needs, Node, Pod, protobuf};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let objects = [b"Pod".as_slice(), b"Node", b"Status"].map(|kind| wrap_in_envelope(kind, input));
    let objects = objects.iter().map(Vec::as_slice).chain([input]).filter_map(protobuf::object_to_json);
    for json in objects.chain(protobuf::event_to_json(input)) {
        check_json(str::from_utf8(&json).unwrap());
    }
    for list in [&wrap_in_envelope(b"PodList", input), &wrap_in_envelope(b"NodeList", input), input] {
        assert_eq!(read_list(list, list.len()), read_list(list, list.len() / 2));
    }
});

fn check_json(json: &str) {
    serde_json::from_str::<Value>(json).unwrap();
    _ = Pod::from_json(json, &Needs::default());
    _ = Node::from_json(json, &Needs::default());
}

/// Reads a list that arrives in two chunks. Returns its parts, and whether it was complete.
fn read_list(list: &[u8], first_chunk_length: usize) -> (Vec<String>, bool) {
    let (mut reader, mut parts, mut offset) = (protobuf::ListReader::default(), Vec::new(), 0);
    for end in [first_chunk_length, list.len()] {
        let mut available = &list[offset..end];
        while let Some(part) = reader.next_part(&mut available) {
            serde_json::from_str::<Value>(&part).unwrap();
            parts.push(part);
        }
        offset = end - available.len();
    }
    (parts, reader.is_done())
}

/// Lets the fuzzer reach an object's fields without guessing the envelope's lengths.
fn wrap_in_envelope(kind: &[u8], content: &[u8]) -> Vec<u8> {
    [b"k8s\0".to_vec(), encode_field(1, &encode_field(2, kind)), encode_field(2, content)].concat()
}

fn encode_field(tag: u8, content: &[u8]) -> Vec<u8> {
    let (mut field, mut length) = (vec![tag << 3 | 2], content.len());
    while length >= 0x80 {
        field.push(length as u8 | 0x80);
        length >>= 7;
    }
    field.push(length as u8);
    field.extend(content);
    field
}
