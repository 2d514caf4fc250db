//! `--grow`: how much more memory or time a job asks for after a run that lacked it.

use std::fmt;
use std::str::FromStr;

use crate::text::{Invalid, invalid};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Growth {
    pub memory: Option<Factor>,
    pub time: Option<Factor>,
}

/// A number above 1, to three decimal places.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Factor {
    thousandths: u32,
}

impl Factor {
    const MAX: u32 = 100;

    pub fn from_thousandths(thousandths: u32) -> Option<Self> {
        (1001..=Self::MAX * 1000).contains(&thousandths).then_some(Self { thousandths })
    }

    pub fn thousandths(self) -> u32 {
        self.thousandths
    }

    /// Rounds up, so that every amount grows.
    pub fn times(self, amount: u64) -> u64 {
        amount.saturating_mul(self.thousandths.into()).div_ceil(1000)
    }
}

impl FromStr for Growth {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut growth = Self::default();
        for part in text.split(',').map(str::trim) {
            let (name, number) = part.split_once('=').unwrap_or((part, ""));
            let slot = match name.trim().to_ascii_lowercase().as_str() {
                "mem" | "memory" => &mut growth.memory,
                "time" => &mut growth.time,
                _ => {
                    return Err(invalid!(
                        "{part:?} is not mem=FACTOR or time=FACTOR (try mem=2,time=1.5)"
                    ));
                }
            };
            let factor = number.trim().trim_end_matches(['x', 'X']).parse::<f64>().ok();
            let factor = factor.and_then(|it| Factor::from_thousandths((it * 1e3).round() as u32));
            let wrong =
                || invalid!("in {part:?}, the factor must be above 1 and at most {}", Factor::MAX);
            if slot.replace(factor.ok_or_else(wrong)?).is_some() {
                return Err(invalid!("{} is given twice", name.trim()));
            }
        }
        Ok(growth)
    }
}

impl fmt::Display for Growth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts =
            [("mem", self.memory), ("time", self.time)].into_iter().filter_map(|(name, factor)| {
                Some(format!("{name}={}", f64::from(factor?.thousandths) / 1e3))
            });
        f.write_str(&parts.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_reads_as_its_plain_form() {
        for text in ["mem=2,time=1.5", " Time = 1.50 , MEMORY=2x"] {
            assert_eq!(text.parse::<Growth>().unwrap().to_string(), "mem=2,time=1.5");
        }
    }

    #[test]
    fn errors_name_the_cause() {
        for (text, cause) in [
            ("", "is not mem="),
            ("cpu=2", "is not mem="),
            ("time=1,5", "above 1"),
            ("mem", "above 1"),
            ("mem=0.5", "above 1"),
            ("mem=-2", "above 1"),
            ("mem=2G", "above 1"),
            ("mem=nan", "above 1"),
            ("mem=inf", "at most 100"),
            ("mem=2,memory=3", "twice"),
        ] {
            let error = text.parse::<Growth>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
