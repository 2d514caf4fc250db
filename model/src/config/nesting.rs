//! Refuses YAML that is nested too deeply, or whose aliases stand for too much, before it is read.
//! Both take time that grows faster than the text.

use std::collections::HashMap;
use std::ffi::CString;

use super::yaml_events::{Event, for_each_event};
use crate::bounds::{FILE, YAML_DEPTH};
use crate::text::{Invalid, invalid};

/// What a value takes besides its own text, for a separator or a pair of brackets.
const PUNCTUATION: usize = 2;

/// How large a value is when its aliases are written out.
#[derive(Clone, Copy, Default)]
struct Extent {
    levels: usize,
    bytes: usize,
}

#[derive(Default)]
struct Nesting {
    /// The lists and mappings that have begun, each with its anchor and its extent so far.
    open: Vec<(Option<CString>, Extent)>,
    anchored: HashMap<CString, Extent>,
    bytes_in_aliases: usize,
}

/// A syntax error is not reported here, but by whatever reads the text next.
pub fn check_yaml_nesting(text: &str) -> Result<(), Invalid> {
    let mut nesting = Nesting::default();
    for_each_event(text, |event, line| {
        nesting.add(event).map_err(|why| invalid!("{why} at line {line}"))
    })
}

impl Nesting {
    fn add(&mut self, event: Event) -> Result<(), Invalid> {
        let (anchor, extent) = match event {
            Event::Open { anchor } => {
                // An alias inside the value that it names would nest without end.
                let endless = Extent { levels: YAML_DEPTH.most, bytes: 0 };
                self.anchored.extend(anchor.clone().map(|anchor| (anchor, endless)));
                self.open.push((anchor, Extent { levels: 1, bytes: PUNCTUATION }));
                return self.check_depth(0);
            }
            Event::Close => self.open.pop().unwrap_or_default(),
            Event::Scalar { anchor, length } => {
                (anchor, Extent { levels: 0, bytes: length + PUNCTUATION })
            }
            Event::Alias(anchor) => {
                let extent = self.anchored.get(&anchor).copied().unwrap_or_default();
                self.check_depth(extent.levels)?;
                self.bytes_in_aliases += extent.bytes;
                FILE.check("the text that the aliases repeat", self.bytes_in_aliases)?;
                (None, extent)
            }
        };
        self.anchored.extend(anchor.map(|anchor| (anchor, extent)));
        if let Some((_, parent)) = self.open.last_mut() {
            parent.levels = parent.levels.max(extent.levels + 1);
            parent.bytes += extent.bytes;
        }
        Ok(())
    }

    fn check_depth(&self, further_levels: usize) -> Result<(), Invalid> {
        YAML_DEPTH.check("the nesting of lists and mappings", self.open.len() + further_levels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each way to nest, with this many levels.
    fn nested(levels: usize) -> Vec<String> {
        let enclosed = |open: &str, close: &str| open.repeat(levels) + "x" + &close.repeat(levels);
        let indented = (0..levels.min(500)).map(|level| format!("{:level$}a:\n", ""));
        let aliased = (2..levels).map(|level| format!("- &a{level} [*a{}]\n", level - 1));
        vec![
            enclosed("[", "]"),
            enclosed("[\n", "]"),
            enclosed("{a: ", "}"),
            enclosed("!tag [\"]\", ", "]"),
            enclosed("[ # ]\r", "]"),
            enclosed("- ", ""),
            enclosed("? ", ""),
            format!("a: b\n---\n{}", enclosed("[", "]")),
            indented.collect(),
            format!("- &a1 []\n{}", aliased.collect::<String>()),
        ]
    }

    #[test]
    fn every_way_to_nest_is_accepted_up_to_the_limit() {
        for text in nested(YAML_DEPTH.most) {
            assert_eq!(check_yaml_nesting(&text), Ok(()), "{text}");
        }
        for text in nested(YAML_DEPTH.most + 1).into_iter().chain(["&a [*a]".to_owned()]) {
            let error = check_yaml_nesting(&text).expect_err(&text).0;
            assert!(error.contains("over the limit of 128 levels at line"), "{error}");
        }
    }

    #[test]
    fn the_work_before_a_refusal_does_not_grow_with_the_depth() {
        let events_read = |text: &String| {
            let (mut nesting, mut count) = (Nesting::default(), 0);
            let add = |event, _| {
                count += 1;
                nesting.add(event)
            };
            for_each_event(text, add).unwrap_err();
            count
        };
        let [few, many] =
            [10_000, 100_000].map(|levels| Vec::from_iter(nested(levels).iter().map(events_read)));
        assert_eq!(few, many);
    }

    #[test]
    fn brackets_in_text_and_comments_do_not_nest() {
        let brackets = "[".repeat(1000);
        let text = format!("a: '{brackets}'\nb: n{brackets} # {brackets}\nc: |\n  {brackets}\n");
        assert_eq!(check_yaml_nesting(&text), Ok(()));
    }

    #[test]
    fn aliases_that_multiply_are_refused() {
        let level = |n: u32| format!("- &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10));
        let text = |levels| format!("- &a0 x\n{}", String::from_iter((1..levels).map(level)));
        assert_eq!(check_yaml_nesting(&text(4)), Ok(()));
        let error = check_yaml_nesting(&text(30)).unwrap_err().0;
        assert!(error.contains("the aliases repeat is over the limit of 16 MiB"), "{error}");
    }
}
