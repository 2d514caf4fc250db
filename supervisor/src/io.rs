//! The tasks' standard streams, and the supervisor's messages to the user.

pub(crate) mod notices;
mod stderr_writer;
pub(crate) mod streams;
pub(crate) mod task_stdio;
mod terminal;
pub(crate) mod tls_socket;
pub(crate) mod user_channel;
