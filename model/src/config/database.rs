//! The URL of a PostgreSQL store, which is never shown with its password.

use std::fmt;

use super::lenient::Scalar;
use crate::text::{Invalid, invalid};

#[derive(Clone, PartialEq)]
pub struct Database {
    /// The URL without its scheme.
    rest: String,
}

impl Database {
    pub fn url(&self) -> String {
        format!("postgresql://{}", self.rest)
    }
}

impl Scalar for Database {
    fn read(text: &str) -> Result<Self, Invalid> {
        let is_known = |scheme: &str| ["postgres", "postgresql"].contains(&&*scheme.to_lowercase());
        let parts = text.trim().split_once("://").filter(|(scheme, _)| is_known(scheme));
        parts.map(|(_, rest)| Self { rest: rest.to_owned() }).ok_or_else(|| {
            invalid!("it is not postgresql://USER@HOST/NAME (for SQLite, leave the key out)")
        })
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A password may contain `@`, `?` or `&`. Show only the text that is after the last `@` and
        // before the first parameter.
        let host = self.rest.rfind('@').map_or(0, |at| at + 1);
        let end = self.rest.find(['?', '&', ' ']).unwrap_or(self.rest.len());
        write!(f, "postgresql://{}", self.rest.get(host..end).unwrap_or_default())
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_shown() {
        for (url, shown) in [
            ("Postgres://crane:se@cret@db:5433/crane", "db:5433/crane"),
            ("postgresql://db/crane?password=secret", "db/crane"),
            ("postgresql://db/crane&password=secret", "db/crane"),
            ("postgresql://db/crane?password=se@cret", ""),
        ] {
            assert_eq!(Database::read(url).unwrap().to_string(), format!("postgresql://{shown}"));
        }
        assert!(!Database::read("mysql://a:secret@db").unwrap_err().0.contains("secret"));
    }
}
