//! The resource limits (`ulimit`) that a submitter passes on to tasks.

use std::str::FromStr;

use nix::sys::resource::Resource;

use crate::text::{Invalid, invalid};

/// One soft limit, in the kernel's units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ulimit {
    pub kind: UlimitKind,
    pub soft: u64,
}

/// The kernel's numbers for these differ between architectures, so messages use this enum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UlimitKind {
    As,
    Core,
    Cpu,
    Data,
    Fsize,
    Memlock,
    Nofile,
    Nproc,
    Rss,
    Stack,
}

const KINDS: [(UlimitKind, &str, Resource); 10] = [
    (UlimitKind::As, "AS", Resource::RLIMIT_AS),
    (UlimitKind::Core, "CORE", Resource::RLIMIT_CORE),
    (UlimitKind::Cpu, "CPU", Resource::RLIMIT_CPU),
    (UlimitKind::Data, "DATA", Resource::RLIMIT_DATA),
    (UlimitKind::Fsize, "FSIZE", Resource::RLIMIT_FSIZE),
    (UlimitKind::Memlock, "MEMLOCK", Resource::RLIMIT_MEMLOCK),
    (UlimitKind::Nofile, "NOFILE", Resource::RLIMIT_NOFILE),
    (UlimitKind::Nproc, "NPROC", Resource::RLIMIT_NPROC),
    (UlimitKind::Rss, "RSS", Resource::RLIMIT_RSS),
    (UlimitKind::Stack, "STACK", Resource::RLIMIT_STACK),
];

impl UlimitKind {
    pub fn resource(self) -> Resource {
        KINDS[self as usize].2
    }
}

/// The limits that `--propagate` names. The default is all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Propagate(pub Vec<UlimitKind>);

impl Default for Propagate {
    fn default() -> Self {
        Self(KINDS.map(|(kind, ..)| kind).into())
    }
}

impl FromStr for Propagate {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let kind = |word: &str| {
            let name = word.trim().trim_start_matches("RLIMIT_");
            let known = KINDS.iter().find(|(_, known, _)| *known == name);
            known.map(|(kind, ..)| *kind).ok_or_else(|| {
                let names = KINDS.map(|(_, name, _)| name).join(",");
                invalid!("unknown limit {word:?} (try ALL, NONE or some of {names})")
            })
        };
        match text.to_ascii_uppercase().as_str() {
            "" | "ALL" => Ok(Self::default()),
            "NONE" => Ok(Self(Vec::new())),
            list => list.split(',').map(kind).collect::<Result<_, _>>().map(Self),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_is_the_kernels_limit_of_that_name() {
        for (_, name, _) in KINDS {
            let Propagate(kinds) = name.to_lowercase().parse().unwrap();
            assert_eq!(format!("{:?}", kinds[0].resource()), format!("RLIMIT_{name}"));
        }
    }
}
