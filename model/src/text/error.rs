//! The error for text that cannot be parsed.

/// Why a value could not be parsed. The caller adds where the value came from.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

macro_rules! invalid {
    ($($message:tt)*) => { $crate::text::Invalid(format!($($message)*)) };
}
pub(crate) use invalid;
