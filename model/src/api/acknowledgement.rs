//! The reply to a request that returns no data.

/// It was done, and this is what else the caller should know.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acknowledgement {
    pub notices: Vec<String>,
}
