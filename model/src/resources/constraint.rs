//! `--constraint`: the features that a job needs its nodes to have.

use std::fmt;
use std::str::FromStr;

use crate::node::is_plain_name;
use crate::text::{Invalid, invalid};

/// Features joined by `&` or `,` (and) and `|` (or), with parentheses. `&` binds tighter.
#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    text: String,
    /// The expression as alternatives. A node must have every feature of at least one.
    choices: Vec<Vec<String>>,
}

impl Constraint {
    const MAX_CHOICES: usize = 256;
    const MAX_LENGTH: usize = 1024;

    pub fn admits(&self, features: &[String]) -> bool {
        let has =
            |wanted: &String| features.iter().any(|feature| feature.eq_ignore_ascii_case(wanted));
        self.choices.iter().any(|choice| choice.iter().all(has))
    }

    fn choices(rest: &mut &str) -> Option<Vec<Vec<String>>> {
        let (mut choices, mut term) = (Vec::new(), vec![Vec::new()]);
        loop {
            let factor = if consume(rest, &['(']) {
                Self::choices(rest).filter(|_| consume(rest, &[')']))?
            } else {
                let (name, after) =
                    rest.split_at(rest.find(['&', ',', '|', ')']).unwrap_or(rest.len()));
                *rest = after;
                vec![vec![Some(name.trim()).filter(|name| is_plain_name(name))?.to_owned()]]
            };
            if choices.len() + term.len() * factor.len() > Self::MAX_CHOICES {
                return None;
            }
            term = term
                .iter()
                .flat_map(|left| factor.iter().map(move |right| [&left[..], right].concat()))
                .collect();
            if consume(rest, &['&', ',']) {
                continue;
            }
            choices.append(&mut term);
            if !consume(rest, &['|']) {
                return Some(choices);
            }
            term.push(Vec::new());
        }
    }
}

fn consume(rest: &mut &str, separators: &[char]) -> bool {
    rest.trim_start().strip_prefix(separators).map(|after| *rest = after).is_some()
}

impl FromStr for Constraint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.contains(['[', '*']) {
            return Err(invalid!(
                "counts and square brackets are not supported (use features with &, | and round brackets)"
            ));
        }
        let mut rest = text;
        let choices = (text.len() <= Self::MAX_LENGTH).then(|| Self::choices(&mut rest)).flatten();
        let choices = choices.filter(|_| rest.trim().is_empty());
        let choices = choices
            .ok_or_else(|| invalid!("{text:?} is not a constraint (try fast, a&b or (a|b)&c)"))?;
        Ok(Self { text: text.trim().to_owned(), choices })
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constraint_is_and_or_and_brackets() {
        let admits = |text: &str, features: &str| {
            text.parse::<Constraint>()
                .unwrap()
                .admits(&features.split(' ').map(String::from).collect::<Vec<_>>())
        };
        assert!(admits("a|b&c", "a") && !admits("a|b&c", "b") && admits("A, b", "a b"));
        assert!(admits("( a | b ) & c", "b c") && !admits("(a|b)&c", "a"));
        for text in ["", "a&", "(a", "a)", "a b", "[a|b]", "a*2"] {
            assert!(text.parse::<Constraint>().is_err(), "{text}");
        }
    }
}
