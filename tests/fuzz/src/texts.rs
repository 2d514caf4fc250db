//! Text that follows a grammar, with a few typos.

use proptest::prelude::*;
use proptest::sample::{Index, select};

/// Mostly small, and otherwise at the edge of some type or bound.
const NUMBER: &str = "([0-9]|[0-9]|[0-9]|[0-9]{2}|[0-9]{2}|0{1,3}[0-9]{1,2}|(255|256|32768|65535|65536|\
    100001|4000001|2147483647|2147483648|4294967295|4294967296|9223372036854775807|\
    9223372036854775808|18446744073709551615|18446744073709551616|[0-9]{17,24}))";

const SPECIAL_BYTES: &[u8] = b" \t\r\n\0\x1b\xff\xc2,;:|&?%@+-_=.*#/\\'\"[]()09";
/// Multi-byte characters. The last two change length when their case changes.
const CHARACTERS: &[&str] = &["\u{a0}", "\u{feff}", "\u{2028}", "\u{2013}", "٣", "🙂", "İ", "ﬃ"];

#[derive(Clone, Debug)]
enum Typo {
    Insert(Vec<u8>),
    Delete(usize),
    Repeat { length: usize, times: usize },
    Stop,
}

/// `grammar` is a regular expression, in which `<N>` stands for a number.
pub fn bytes(grammar: &str) -> impl Strategy<Value = Vec<u8>> + use<> {
    let valid = prop::string::string_regex(&grammar.replace("<N>", NUMBER));
    let typo = prop_oneof![
        3 => select(SPECIAL_BYTES).prop_map(|mark| Typo::Insert(vec![mark])),
        2 => select(CHARACTERS).prop_map(|text| Typo::Insert(text.into())),
        2 => (1..5_usize).prop_map(Typo::Delete),
        2 => (1..12_usize, select(&[1, 1, 1, 2, 30, 1500]))
            .prop_map(|(length, times)| Typo::Repeat { length, times }),
        1 => Just(Typo::Stop),
    ];
    let typos = prop_oneof![Just(Vec::new()), prop::collection::vec((any::<Index>(), typo), 1..4)];
    (valid.expect("the grammar is a regular expression"), typos).prop_map(|(text, typos)| {
        typos.into_iter().fold(text.into_bytes(), |text, (place, typo)| {
            let (before, after) = text.split_at(place.index(text.len() + 1));
            let part = |length: usize| after.split_at(length.min(after.len()));
            match typo {
                Typo::Insert(bytes) => [before, &bytes, after].concat(),
                Typo::Delete(length) => [before, part(length).1].concat(),
                Typo::Repeat { length, times } => {
                    [before, &part(length).0.repeat(times), after].concat()
                }
                Typo::Stop => before.to_vec(),
            }
        })
    })
}

/// As [`bytes`], for a parser of UTF-8.
pub fn text(grammar: &str) -> impl Strategy<Value = String> + use<> {
    bytes(grammar).prop_map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}
