//! Builds a query whose conditions vary.
//!
//! A list is passed as one JSON parameter, so the text of a query does not depend on the length of
//! its lists, and a connection prepares only a few distinct statements.

use std::fmt::Debug;

use super::sql::Connection;
use super::values::{Parameter, Value};

/// A JSON array of values for one column.
#[derive(Clone)]
pub(super) struct List {
    json: String,
    /// How SQLite and PostgreSQL convert an element, named `value`, to the column's type.
    conversions: (&'static str, &'static str),
}

impl List {
    pub(super) fn of_integers(numbers: &[impl Debug]) -> Self {
        Self { json: format!("{numbers:?}"), conversions: ("value", "value::bigint") }
    }

    /// For words of Crane's own, which need no escaping.
    pub(super) fn of_words(words: &[&'static str]) -> Self {
        Self { json: format!("{words:?}"), conversions: ("value", "value") }
    }

    pub(super) fn of_bytes<'a>(values: impl Iterator<Item = &'a [u8]>) -> Self {
        let json = format!("{:?}", values.map(hex::encode).collect::<Vec<_>>());
        Self { json, conversions: ("unhex(value)", "decode(value, 'hex')") }
    }
}

/// Collects a statement's parameters while its text is put together.
pub(super) struct Parameters {
    is_sqlite: bool,
    pub values: Vec<Value>,
}

impl Parameters {
    pub(super) fn new(connection: &Connection) -> Self {
        Self { is_sqlite: connection.pick(true, false), values: Vec::new() }
    }

    /// Returns the placeholder for the value.
    pub(super) fn bind(&mut self, value: impl Parameter) -> String {
        self.values.push(value.value());
        format!("?{}", self.values.len())
    }

    /// Returns a query that has a row for each element, in a column named `value`.
    pub(super) fn rows(&mut self, list: &List) -> String {
        let (json, (in_sqlite, in_postgres)) = (self.bind(list.json.as_str()), list.conversions);
        match self.is_sqlite {
            true => format!("SELECT {in_sqlite} AS value FROM json_each({json})"),
            false => {
                format!("SELECT {in_postgres} AS value FROM json_array_elements_text({json}::json)")
            }
        }
    }

    /// Returns the condition that a column has one of the values that a query returns.
    pub(super) fn is_among(&self, column: &str, query: &str) -> String {
        match self.is_sqlite {
            true => format!("{column} IN ({query})"),
            // PostgreSQL might plan `IN` as a join that reads a whole index.
            false => format!("{column} = ANY(ARRAY({query}))"),
        }
    }

    pub(super) fn is_in(&mut self, column: &str, list: &List) -> String {
        let rows = self.rows(list);
        self.is_among(column, &rows)
    }
}
