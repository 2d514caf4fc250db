//! What a job may ask for besides CPUs, memory and time: features, licences and requeues.

use std::fmt;
use std::str::FromStr;

use crate::ids::is_plain_name;
use crate::text::{digits, invalid};
use crate::{Cause, Invalid, Verdict};

/// `--constraint`: features joined by `&` or `,` and by `|`, with brackets. `&` binds tighter.
#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    text: String,
    /// A node must have every feature of some one of these.
    choices: Vec<Vec<String>>,
}

impl Constraint {
    const MOST_CHOICES: usize = 256;
    const LONGEST: usize = 1024;

    pub fn admits(&self, features: &[String]) -> bool {
        let has =
            |wanted: &String| features.iter().any(|feature| feature.eq_ignore_ascii_case(wanted));
        self.choices.iter().any(|choice| choice.iter().all(has))
    }

    fn choices(rest: &mut &str) -> Option<Vec<Vec<String>>> {
        let (mut choices, mut term) = (Vec::new(), vec![Vec::new()]);
        loop {
            let factor = if eat(rest, &['(']) {
                Self::choices(rest).filter(|_| eat(rest, &[')']))?
            } else {
                let (name, after) =
                    rest.split_at(rest.find(['&', ',', '|', ')']).unwrap_or(rest.len()));
                *rest = after;
                vec![vec![Some(name.trim()).filter(|name| is_plain_name(name))?.to_owned()]]
            };
            if choices.len() + term.len() * factor.len() > Self::MOST_CHOICES {
                return None;
            }
            term = term
                .iter()
                .flat_map(|left| factor.iter().map(move |right| [&left[..], right].concat()))
                .collect();
            if eat(rest, &['&', ',']) {
                continue;
            }
            choices.append(&mut term);
            if !eat(rest, &['|']) {
                return Some(choices);
            }
            term.push(Vec::new());
        }
    }
}

fn eat(rest: &mut &str, marks: &[char]) -> bool {
    rest.trim_start().strip_prefix(marks).map(|after| *rest = after).is_some()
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
        let choices = (text.len() <= Self::LONGEST).then(|| Self::choices(&mut rest)).flatten();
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

/// So many of one counted resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Licence {
    pub name: String,
    pub count: u32,
}

impl Licence {
    /// `NAME[:COUNT]` entries, separated by commas.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, Invalid> {
        let licence = |entry: &str| {
            let (name, count) = entry.split_once([':', '*']).unwrap_or((entry, "1"));
            let count = digits(count.trim()).filter(|count| *count > 0 && !name.trim().is_empty());
            let count = count
                .ok_or_else(|| invalid!("{entry:?} is not a licence (try NAME or NAME:COUNT)"))?;
            Ok(Self { name: name.trim().to_owned(), count })
        };
        text.split(',').map(licence).collect()
    }
}

impl fmt::Display for Licence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.count)
    }
}

/// When a job goes back in the queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequeuePolicy {
    /// `--no-requeue`.
    pub never: bool,
    pub on_timeout: bool,
    pub on_exit_codes: Vec<u32>,
    /// `None` for the cluster's `MaxRequeues`.
    pub most: Option<u32>,
}

impl RequeuePolicy {
    /// Reads `--requeue-on`: `timeout` and `exit:CODE`, separated by commas.
    pub fn set_triggers(&mut self, text: &str) -> Result<(), Invalid> {
        (self.on_timeout, self.on_exit_codes) = (false, Vec::new());
        for trigger in text.split(',').map(|trigger| trigger.trim().to_ascii_lowercase()) {
            match trigger.strip_prefix("exit:").and_then(|code| digits::<u8>(code.trim())) {
                Some(code) => self.on_exit_codes.push(code.into()),
                None if trigger == "timeout" => self.on_timeout = true,
                None => {
                    return Err(invalid!(
                        "unknown trigger {trigger:?} (try timeout, or exit:CODE with a code up to 255)"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Whether a run that ended so is followed by another without anyone asking.
    pub fn is_triggered_by(&self, verdict: &Verdict) -> bool {
        let by_code =
            verdict.exit.signal == 0 && self.on_exit_codes.contains(&verdict.exit.code.into());
        match verdict.cause {
            Cause::NodeFailure => true,
            Cause::TimeLimit => self.on_timeout || (by_code && verdict.exit.code != 0),
            Cause::Exited => by_code,
            _ => false,
        }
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
