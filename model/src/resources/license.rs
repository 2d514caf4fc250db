//! Licenses: counted resources that belong to the whole cluster.

use std::fmt;

use crate::text::{Invalid, digits, invalid};

/// A number of licenses of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct License {
    pub name: String,
    pub count: u32,
}

impl License {
    /// `NAME[:COUNT]` entries, separated by commas.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, Invalid> {
        let license = |entry: &str| {
            let (name, count) = entry.split_once([':', '*']).unwrap_or((entry, "1"));
            let count = digits(count.trim()).filter(|count| *count > 0 && !name.trim().is_empty());
            let count = count
                .ok_or_else(|| invalid!("{entry:?} is not a licence (try NAME or NAME:COUNT)"))?;
            Ok(Self { name: name.trim().to_owned(), count })
        };
        text.split(',').map(license).collect()
    }
}

impl fmt::Display for License {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.count)
    }
}
