//! Host lists: `n[01-03,7],gpu[1-2]a[3-4]`.

use std::fmt;
use std::str::FromStr;

use crate::bounds::HOST_NAMES;
use crate::node::NodeName;
use crate::text::{Invalid, digits, invalid};

/// Node names in the order given. Displayed in compressed form, which parses back to the same
/// names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostList(pub Vec<NodeName>);

impl FromIterator<NodeName> for HostList {
    fn from_iter<I: IntoIterator<Item = NodeName>>(names: I) -> Self {
        Self(names.into_iter().collect())
    }
}

impl FromStr for HostList {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut names = Vec::new();
        for pattern in patterns(text) {
            let room = HOST_NAMES.most - names.len();
            for name in expand(pattern, room, |name| name.parse::<NodeName>().map(drop))? {
                names.push(name.parse()?);
            }
        }
        if names.is_empty() {
            return Err(invalid!("the host list is empty"));
        }
        Ok(Self(names))
    }
}

/// Splits a list at the separators that are outside brackets.
pub(crate) fn patterns(text: &str) -> impl Iterator<Item = &str> {
    let mut bracketed = false;
    let patterns = text.split(move |character: char| {
        bracketed = (bracketed || character == '[') && character != ']';
        !bracketed && (character == ',' || character == ';' || character.is_whitespace())
    });
    patterns.filter(|pattern| !pattern.is_empty())
}

pub(crate) fn expand(
    pattern: &str,
    room: usize,
    check: impl Fn(&str) -> Result<(), Invalid>,
) -> Result<Vec<String>, Invalid> {
    let too_many = || HOST_NAMES.exceeded_by(format_args!("with {pattern:?}, the list"));
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((literal, after)) = rest.split_once('[') {
        let (ranges, after) =
            after.split_once(']').ok_or_else(|| invalid!("{pattern:?} has a [ with no ]"))?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (first.trim(), last.trim());
            let (low, high) = digits::<u64>(first)
                .zip(digits::<u64>(last))
                .filter(|(low, high)| low <= high && first.len() <= 20)
                .ok_or_else(|| invalid!("{range:?} in {pattern:?} is not a rising range"))?;
            if high - low >= (room / names.len()).saturating_sub(numbers.len()) as u64 {
                return Err(too_many());
            }
            numbers.extend((low..=high).map(|number| format!("{number:00$}", first.len())));
        }
        // Check one name first, so that an overlong name is not copied many times.
        check(&format!("{}{literal}0", names[0]))?;
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{literal}{number}")))
            .collect();
        rest = after;
    }
    check(&format!("{}{rest}", names[0]))?;
    if names.len() > room {
        return Err(too_many());
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// `n07` is `n` and `07`.
fn split_number(name: &NodeName) -> (&str, &str) {
    let name = name.as_str();
    let count = name.bytes().rev().take_while(u8::is_ascii_digit).count();
    name.split_at(name.len() - count.min(18))
}

impl fmt::Display for HostList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<(&str, &str)> = self.0.iter().map(split_number).collect();
        let groups = names.chunk_by(|a, b| a.0 == b.0 && !a.1.is_empty() && !b.1.is_empty());
        let groups: Vec<String> = groups
            .map(|group| match group {
                [(prefix, number)] => format!("{prefix}{number}"),
                _ => format!("{}[{}]", group[0].0, ranges(group)),
            })
            .collect();
        f.write_str(&groups.join(","))
    }
}

fn ranges(group: &[(&str, &str)]) -> String {
    let follows = |before: &str, after: &str| {
        digits::<u64>(before).is_some_and(|n| format!("{:01$}", n + 1, before.len()) == after)
    };
    let ranges: Vec<String> = group
        .chunk_by(|a, b| follows(a.1, b.1))
        .map(|run| match run {
            [(_, first), .., (_, last)] => format!("{first}-{last}"),
            _ => run[0].1.to_owned(),
        })
        .collect();
    ranges.join(",")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn keeps_padding_and_expands_products() {
        let list: HostList = "n[08-10, 7], a[1-2]b[3-4];login".parse().unwrap();
        let names: Vec<&str> = list.0.iter().map(NodeName::as_str).collect();
        assert_eq!(names, ["n08", "n09", "n10", "n7", "a1b3", "a1b4", "a2b3", "a2b4", "login"]);
        assert_eq!(list.to_string(), "n[08-10,7],a1b[3-4],a2b[3-4],login");
    }

    #[test]
    fn refuses_broken_and_huge_lists() {
        for text in
            ["", "n[1-", "n[3-1]", "n[]", "n1]", "../x", "n[1-999999999999]", "a[1-999]b[1-999]"]
        {
            assert!(text.parse::<HostList>().is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_shown_list_reads_back(names in prop::collection::vec("[ab][019]{0,3}", 1..12)) {
            let list: HostList = names.iter().map(|name| name.parse().unwrap()).collect();
            prop_assert_eq!(list.to_string().parse(), Ok(list));
        }
    }
}
