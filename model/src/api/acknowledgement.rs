//! The reply to a request that returns no data.

/// The request succeeded. `notices` are messages for the user.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acknowledgement {
    pub notices: Vec<String>,
}
