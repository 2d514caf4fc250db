//! Shell completions, manual pages and the table of options, made from the definitions that parse the command lines.

pub(crate) mod completions;
pub(crate) mod manuals;
pub(crate) mod options;
pub(crate) mod parsers;
