//! Amounts of CPUs and memory.

use std::fmt;
use std::ops::{AddAssign, SubAssign};
use std::str::FromStr;

use crate::text::{Invalid, digits, invalid, split_unit};

/// An amount of memory, in MiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Memory(pub u64);

impl FromStr for Memory {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let wrong =
            || invalid!("{text:?} is not an amount of memory (try 512M or 4G, in whole numbers)");
        let (number, unit) = split_unit(text.trim());
        let number = u64::from(digits::<u32>(number).ok_or_else(wrong)?);
        match unit.to_ascii_uppercase().as_str() {
            "K" | "KB" | "KIB" => Ok(Self(number.div_ceil(1024))),
            "" | "M" | "MB" | "MIB" => Ok(Self(number)),
            "G" | "GB" | "GIB" => Ok(Self(number << 10)),
            "T" | "TB" | "TIB" => Ok(Self(number << 20)),
            _ => Err(wrong()),
        }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0, self.0.trailing_zeros()) {
            (0, _) => f.write_str("0"),
            (amount, 20..) => write!(f, "{}T", amount >> 20),
            (amount, 10..) => write!(f, "{}G", amount >> 10),
            (amount, _) => write!(f, "{amount}M"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemoryRequest {
    /// The partition's `DefaultMemPerCpu`, or else the node's memory in proportion to the job's
    /// CPUs.
    #[default]
    Unstated,
    PerNode(Memory),
    PerCpu(Memory),
    PerGpu(Memory),
    /// `--mem=0`.
    WholeNode,
}

impl MemoryRequest {
    /// The amount in the option, whether that was for each node, CPU or GPU.
    pub fn amount(self) -> Option<Memory> {
        match self {
            Self::PerNode(each) | Self::PerCpu(each) | Self::PerGpu(each) => Some(each),
            Self::Unstated | Self::WholeNode => None,
        }
    }

    /// The total memory, or zero if that depends on which nodes are chosen.
    pub fn total(self, nodes: u32, cpus: u32, gpus: u32) -> Memory {
        let (each, count) = match self {
            Self::PerNode(each) => (each, nodes),
            Self::PerCpu(each) => (each, cpus),
            Self::PerGpu(each) => (each, gpus),
            Self::Unstated | Self::WholeNode => return Memory(0),
        };
        Memory(each.0.saturating_mul(count.into()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    pub cpus: u32,
    pub memory: Memory,
}

impl AddAssign for Resources {
    fn add_assign(&mut self, other: Self) {
        self.cpus = self.cpus.saturating_add(other.cpus);
        self.memory.0 = self.memory.0.saturating_add(other.memory.0);
    }
}

/// Saturates at zero, because a node may be reconfigured to be smaller than its running jobs.
impl SubAssign for Resources {
    fn sub_assign(&mut self, other: Self) {
        self.cpus = self.cpus.saturating_sub(other.cpus);
        self.memory.0 = self.memory.0.saturating_sub(other.memory.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_takes_the_usual_spellings() {
        for (text, shown) in
            [("100", "100M"), ("4gb", "4G"), ("64 GiB", "64G"), ("1025k", "2M"), ("1024G", "1T")]
        {
            assert_eq!(text.parse::<Memory>().unwrap().to_string(), shown);
        }
        for text in ["", "1.5G", "100B", "-1", "G"] {
            assert!(text.parse::<Memory>().is_err(), "{text}");
        }
    }
}
