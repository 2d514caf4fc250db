//! The step's standard streams, and the supervisor's messages to the user.

pub(crate) mod connect;
pub(crate) mod notices;
pub(crate) mod stderr_writer;
pub(crate) mod streams;
pub(crate) mod terminal;
pub(crate) mod user_channel;
