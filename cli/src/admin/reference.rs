//! Shell completions, manual pages and the table of options, generated from the commands' parsers.

pub(crate) mod completions;
pub(crate) mod manuals;
pub(crate) mod options;
pub(crate) mod parsers;
