//! Mutations of a protobuf message that leave it well formed. They use no schema, so fields that
//! are added later are fuzzed too.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

/// The last four are the earliest timestamp, two of the latest (in microseconds), and the highest
/// array task.
const NUMBERS: &[u64] = &[
    0,
    0,
    1,
    1,
    2,
    3,
    7,
    512,
    65_535,
    1 << 31,
    (1 << 31) - 1,
    (1 << 32) - 2,
    (1 << 32) - 1,
    (1 << 32) - 1,
    (1 << 63) - 1,
    1 << 63,
    u64::MAX,
    (-377_705_023_201_000_000_i64).cast_unsigned(),
    253_402_207_200_000_000,
    253_402_207_200_999_999,
    4_000_000,
];
const TEXTS: &[&[u8]] =
    &[b"", b"", b",", b"all", b"n1", b"n9", b"gpu", b"a\0b", b"\n|\x1b", b"\xff"];

/// One mutation of one of a message's fields, at any depth.
#[derive(Clone, Debug)]
pub struct Mutation(Index, Edit);

#[derive(Clone, Debug)]
enum Edit {
    Set(u64, &'static [u8]),
    Remove,
    Repeat(usize),
    /// Adds a field with this tag and value. A field that is zero or absent is not encoded, so
    /// `Set` cannot reach it.
    Add(u32, u64),
}

pub fn mutations() -> impl Strategy<Value = Vec<Mutation>> {
    let edit = prop_oneof![
        5 => (select(NUMBERS), select(TEXTS)).prop_map(|(number, text)| Edit::Set(number, text)),
        2 => Just(Edit::Remove),
        1 => select(&[1, 1, 70]).prop_map(Edit::Repeat),
        3 => (prop_oneof![1..8_u32, 1..40_u32], select(NUMBERS))
            .prop_map(|(tag, number)| Edit::Add(tag, number)),
    ];
    prop::collection::vec((any::<Index>(), edit).prop_map(|(at, edit)| Mutation(at, edit)), 0..4)
}

pub fn mutate(message: &[u8], mutations: &[Mutation]) -> Vec<u8> {
    let mut fields = parse(message).expect("the sample is a message");
    for Mutation(place, edit) in mutations {
        let mut before = place.index(count(&fields).max(1));
        apply(&mut fields, &mut before, edit);
    }
    encode(&fields)
}

type Fields = Vec<(u32, Value)>;

#[derive(Clone)]
enum Value {
    Number(u64),
    Bytes(Vec<u8>),
    /// A nested message, or bytes that happen to parse as one.
    Message(Fields),
}

fn parse(mut bytes: &[u8]) -> Option<Fields> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let ((tag, kind), number) = (decode_key(&mut bytes).ok()?, decode_varint(&mut bytes).ok()?);
        let value = match kind {
            WireType::Varint => Value::Number(number),
            WireType::LengthDelimited => {
                let inner = bytes.split_off(..usize::try_from(number).ok()?)?;
                parse(inner).map_or_else(|| Value::Bytes(inner.to_vec()), Value::Message)
            }
            _ => return None,
        };
        fields.push((tag, value));
    }
    Some(fields)
}

fn encode(fields: &Fields) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (tag, value) in fields {
        let inner = match value {
            Value::Number(number) => {
                encode_key(*tag, WireType::Varint, &mut bytes);
                encode_varint(*number, &mut bytes);
                continue;
            }
            Value::Bytes(inner) => inner.clone(),
            Value::Message(inner) => encode(inner),
        };
        prost::encoding::bytes::encode(*tag, &inner, &mut bytes);
    }
    bytes
}

fn count(fields: &Fields) -> usize {
    let within = |value: &Value| if let Value::Message(inner) = value { count(inner) } else { 0 };
    fields.iter().map(|(_, value)| 1 + within(value)).sum()
}

/// Applies `edit` to the field that has `before` fields ahead of it, depth first. Returns whether
/// that field was found.
fn apply(fields: &mut Fields, before: &mut usize, edit: &Edit) -> bool {
    let mut found = None;
    for (index, (_, value)) in fields.iter_mut().enumerate() {
        let Some(fewer) = before.checked_sub(1) else {
            found = Some(index);
            break;
        };
        *before = fewer;
        if let Value::Message(inner) = value
            && apply(inner, before, edit)
        {
            return true;
        }
    }
    let Some(index) = found else { return false };
    match (edit, &mut fields[index].1) {
        (Edit::Set(number, _), value @ Value::Number(_)) => *value = Value::Number(*number),
        (Edit::Set(_, text), Value::Bytes(bytes)) => *bytes = text.to_vec(),
        (Edit::Set(..), Value::Message(inner)) => inner.clear(),
        (Edit::Remove, _) => drop(fields.remove(index)),
        (Edit::Repeat(times), _) => fields.extend(vec![fields[index].clone(); *times]),
        (Edit::Add(tag, number), _) => fields.push((*tag, Value::Number(*number))),
    }
    true
}
